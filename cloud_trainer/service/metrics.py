"""The server's Prometheus metrics."""

from typing import Final

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_DURATION_BUCKETS_S: Final = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """The metrics of one server. No label value comes from a client."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.calls = Counter("voicekin_calls", "Finished calls.", ["method", "code"], registry=registry)
        self.call_seconds = Histogram(
            "voicekin_call_seconds", "Call duration.", ["method"], buckets=_DURATION_BUCKETS_S, registry=registry
        )
        self.open_calls = Gauge("voicekin_open_calls", "Queued or running calls.", ["method"], registry=registry)
        self.heads = Counter("voicekin_heads", "Personal heads served.", ["bundle"], registry=registry)
