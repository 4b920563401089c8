"""Uses all of the SDK but the client, then prints how many packets its network namespace has tried to send."""

import fcntl
import json
import os
import socket
import struct
import sys
from pathlib import Path

from edge_sdk import Recognizer

model, clip, directory, isolated = sys.argv[1:]
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def count_packets():
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    counters = dict(zip(names, counts, strict=True))
    if (ipv6 := Path("/proc/net/snmp6")).exists():
        counters |= dict(line.split() for line in ipv6.read_text().splitlines())
    return sum(int(counters.get(ip + name, 0)) for ip in ("", "Ip6") for name in ("OutRequests", "OutNoRoutes"))


user = Recognizer(model).user(directory, history=True)
user.enroll(clip)
stream = user.stream(sample_rate=16_000, enroll=True)
segments = user.predict(clip) + stream.push(Path(clip).read_bytes()[44:]) + stream.flush()
user.trend()
user.forget()
report = {"segments": len(segments), "grpc": "grpc" in sys.modules, "opt_out": os.environ["ORT_DISABLE_TELEMETRY"]}
if isolated:
    report["packets"] = count_packets()
    with socket.socket(type=socket.SOCK_DGRAM) as probe:  # shows that the count would see a packet
        fcntl.ioctl(probe, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
        probe.bind(("127.0.0.1", 0))
        probe.sendto(b"", probe.getsockname())
    report["counts_packets"] = count_packets() > report["packets"]
print(json.dumps(report))
