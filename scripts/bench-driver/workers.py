"""The programs under measurement, each given the same settings."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

WORK = Path(os.environ["OFFTAKE_BENCH_WORK"])
BINARIES = Path(os.environ["OFFTAKE_BENCH_BINARIES"])
BROKER = os.environ["OFFTAKE_BENCH_BROKER"]

# Java and librdkafka have the same names for these.
PRODUCER = {"acks": "all", "enable.idempotence": "true", "compression.type": "none", "linger.ms": "10", "batch.size": "262144"}
FLOW_MESSAGES, FLOW_BYTES = 20_000, 32 << 20

JSON = "org.apache.kafka.connect.json.JsonConverter"
CONVERTERS = {
    "kinesis": {"key.converter": JSON, "key.converter.schemas.enable": "false", "value.converter": JSON, "value.converter.schemas.enable": "false"},
    "pubsub": {
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
    },
}

numbers = itertools.count()
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method, url, body=None):
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, {"Content-Type": "application/json"}, method=method)
    try:
        with DIRECT.open(request, timeout=150) as reply:
            return json.loads(reply.read() or "null")
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{url}: {error.read().decode()}") from None


def output_modes(source):
    field = {"kinesis": "data", "pubsub": ""}[source]
    schema = {"kinesis": "com.singlestore.kafka.connect.kinesis.KinesisValue", "pubsub": "bytes"}[source]
    return {
        "converters": CONVERTERS[source],
        "envelope": {"output.value": "true"},
        "field": {"output.value.field": field},
        "merge": {"output.value.merge": field},
        "Avro": {"output.format": "avro", "output.value.schema": schema},
    }


def connector(source, stream, topic, address):
    if source == "kinesis":
        own = {"kinesis.stream": stream, "kinesis.base.url": f"http://{address}", "aws.access.key.id": "bench", "aws.secret.access.key": "bench"}
    else:
        own = {
            "cps.project": "bench",
            "cps.subscription": stream,
            "cps.endpoint": address,
            "cps.useEmulator": "true",
            "cps.streamingPull.enabled": "true",
            "cps.streamingPull.flowControlMessages": str(FLOW_MESSAGES),
            "cps.streamingPull.flowControlBytes": str(FLOW_BYTES),
            "kafka.key.attribute": "key",
            "kafka.partition.scheme": "kafka_partitioner",
        }
    return {"name": topic, "kafka.topic": topic, "tasks.max": "1", **own}


class Worker:
    """One process. `begin` makes it run connectors, and `end` makes it stop them."""

    def __init__(self, source):
        self.source, self.process = source, None

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure and self.process:
            print((self.folder / "log").read_text()[-3000:], file=sys.stderr)
        self.kill()

    def begin(self, connectors):
        self.folder = WORK / f"worker-{next(numbers)}"
        self.folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.url = f"http://127.0.0.1:{probe.getsockname()[1]}"
        command = self.command(connectors)
        with open(self.folder / "log", "w") as log:
            self.started = time.perf_counter()
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def end(self, connectors):
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def files(self, settings, connectors):
        common = {"bootstrap.servers": BROKER, "listeners": self.url, **{f"producer.{key}": value for key, value in PRODUCER.items()}}
        files = {"worker.properties": common | settings} | {f"{config['name']}.properties": config for config in connectors}
        for name, pairs in files.items():
            (self.folder / name).write_text("".join(f"{key}={value}\n" for key, value in pairs.items()))
        return list(files)

    def cpu_seconds(self):
        # What clock_getcpuclockid returns on Linux: all threads, user and system, to the nanosecond.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def reset_peak(self):
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def mebibytes(self, field="VmHWM"):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class Offtake(Worker):
    """A fresh process for each run."""

    def __init__(self, source, mode="converters", exactly_once=False, **more):
        super().__init__(source)
        self.exactly_once = exactly_once
        name = {"kinesis": "KinesisSourceConnector", "pubsub": "CloudPubSubSourceConnector"}[source]
        self.settings = {"connector.class": name} | output_modes(source)[mode] | more

    def command(self, connectors):
        transactions = {
            "exactly.once.source.support": "enabled",
            "offset.storage.topic": "bench-offsets",
            "offset.storage.replication.factor": "1",
            "offset.storage.partitions": "1",
        }
        files = self.files(transactions if self.exactly_once else {}, [config | self.settings for config in connectors])
        return [BINARIES / "offtake", "standalone", *files]


class Floor(Worker):
    def command(self, connectors):
        [config] = connectors
        job = {
            "source": self.source,
            "endpoint": config.get("kinesis.base.url") or f"http://{config['cps.endpoint']}",
            "stream": config.get("kinesis.stream") or config["cps.subscription"],
            "topic": config["kafka.topic"],
            "flow_messages": FLOW_MESSAGES,
            "flow_bytes": FLOW_BYTES,
            "producer": PRODUCER | {"bootstrap.servers": BROKER, "partitioner": "murmur2_random", "queue.buffering.max.kbytes": "32768"},
        }
        return [BINARIES / "offtake-bench", "floor", json.dumps(job)]


class Jvm(Worker):
    """Stays up between runs, so that it stays warm. Its options are those of Kafka's start scripts."""

    OPTIONS = "-XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:MaxInlineLevel=15 -XX:+ExitOnOutOfMemoryError"

    def __init__(self, source, heap=None):
        super().__init__(source)
        self.heap = [f"-Xms{heap}m", f"-Xmx{heap}m"] if heap else ["-Xms256m", "-Xmx2g"]
        name = {"kinesis": "KinesisBaseline", "pubsub": "PubSubPeer"}[source]
        self.settings = {"connector.class": f"offtake.bench.{name}"}

    def command(self, connectors):
        own = {"offset.storage.file.filename": "offsets", "plugin.discovery": "service_load", **CONVERTERS[self.source]}
        classpath = os.environ[f"OFFTAKE_BENCH_{self.source.upper()}_CLASSPATH"]
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        return ["java", *self.heap, *self.OPTIONS.split(), "-cp", classpath, main, *self.files(own, connectors)]

    def begin(self, connectors):
        connectors = [config | self.settings for config in connectors]
        if not self.process:
            return super().begin(connectors)
        for config in connectors:
            call("PUT", f"{self.url}/connectors/{config['name']}/config", config)

    def end(self, connectors):
        for config in connectors:
            call("DELETE", f"{self.url}/connectors/{config['name']}")
