"""A minimal client of the Connect protocol over plain HTTP/1.1."""

import json
import ssl
import struct
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from edge_sdk.cloud import voicekin_pb2 as messages

SERVICE_PATH = "/voicekin.v1.Personalization/"


@contextmanager
def send_request(url, method, body, headers, http_method="POST", ca_file=None):
    """Yield the connection after sending the request."""
    host = urlsplit(url).netloc
    context = ca_file and ssl.create_default_context(cafile=ca_file)
    connection = HTTPSConnection(host, timeout=120, context=context) if context else HTTPConnection(host, timeout=120)
    with closing(connection):
        connection.request(http_method, SERVICE_PATH + method, body, headers)
        yield connection


def call_unary(url, method, body=b"", ca_file=None, http_method="POST", **headers):
    """Return the response's status, headers and body."""
    headers = {"content-type": "application/proto"} | {name.replace("_", "-"): value for name, value in headers.items()}
    with send_request(url, method, body, headers, http_method, ca_file) as connection:
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def open_stream(url, method, request):
    data = request.SerializeToString()
    envelope = struct.pack(">BI", 0, len(data)) + data
    return send_request(url, method, envelope, {"content-type": "application/connect+proto"})


def read_stream(connection):
    """Return the serialized messages, and the stream's error code or None."""
    response, frames = connection.getresponse(), []
    while prefix := response.read(5):
        frames.append(response.read(struct.unpack(">BI", prefix)[1]))
    return frames[:-1], json.loads(frames[-1]).get("error", {}).get("code")


def call_streaming(url, method, request):
    with open_stream(url, method, request) as connection:
        return read_stream(connection)


def join_head(frames):
    return b"".join(messages.HeadChunk.FromString(frame).onnx.data for frame in frames)
