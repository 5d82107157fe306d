"""What a run moves, and over what distance."""

from typing import NamedTuple

SOURCES = {"kinesis": "Kinesis", "pubsub": "Pub/Sub"}
RUN_SECONDS = 5.0


class Distance(NamedTuple):
    """Round trips from the worker, in milliseconds."""

    source_ms: int
    broker_ms: int

    def __str__(self) -> str:
        return f"{self.source_ms}/{self.broker_ms}"


LOOPBACK = Distance(0, 0)
FAR_SOURCE = Distance(50, 0)
NEAR_BROKER = Distance(50, 2)
FAR_BROKER = Distance(50, 60)
DISTANCES = [LOOPBACK, FAR_SOURCE, NEAR_BROKER, FAR_BROKER]


class Load(NamedTuple):
    payload_bytes: int
    # The most records in one reply.
    page: int
    # At five pages a second each, these yield 940,000 small records a second, more than any worker takes.
    shards: int = 192
    # With neither of these, the stream is a backlog with no end.
    records: int | None = None
    rate: float | None = None
    partitions: int = 4
    patience_seconds: int = 60


# A page is at most 400 KiB: what a shard yields in one of its five calls a second.
PAYLOADS = {"256 B": Load(256, 1000), "4 KiB": Load(4096, 100), "100 KiB": Load(102_400, 4)}
SMALL = PAYLOADS["256 B"]
TRICKLE = SMALL._replace(records=100, shards=4)


def steady(shards: int, seconds: float = RUN_SECONDS) -> Load:
    """The most that four shards may be written, after the 1.5 s that the audit does not time."""
    rate = 4000
    return SMALL._replace(shards=shards, rate=rate, records=round(rate * (1.5 + seconds)))
