"""Single runs: one worker moves one load from the replay server into a new topic."""

import subprocess
import threading
import time
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import NamedTuple

from workers import BINARIES, BROKER, call, connector, numbers


class Load(NamedTuple):
    payload_bytes: int
    records: int
    page: int
    shards: int = 128
    rate: float | None = None
    partitions: int = 4


class WorkerDied(Exception):
    pass


class Replay:
    def __enter__(self):
        self.process = subprocess.Popen([BINARIES / "offtake-bench", "replay", BROKER], stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        return self

    def __exit__(self, *_):
        self.process.kill()

    @contextmanager
    def running(self, worker, load, connectors=1, released=False):
        """Yields a function that takes an action on every stream of the run."""
        topics = {f"stream-{index}": f"bench-{next(numbers):05}" for index in range(connectors)}

        def steer(action, **body):
            urls = {f"http://{self.address}/streams/{stream}/{action}": topic for stream, topic in topics.items()}
            return [while_alive(worker, "POST", url, body | {"topic": topic}) for url, topic in urls.items()]

        steer("create", **load._asdict())
        if released:
            steer("release")
        configs = [connector(worker.source, stream, topic, self.address) for stream, topic in topics.items()]
        worker.begin(configs)
        try:
            yield steer
            worker.end(configs)
        finally:
            steer("delete")

    def drain(self, worker, load, connectors=1):
        """A backlog, timed from when the worker's first request is answered."""
        with self.running(worker, load, connectors) as steer:
            steer("await-reader")
            # The worker is still opening its other shards and connections.
            time.sleep(0.15)
            worker.reset_peak()
            cpu, began = worker.cpu_seconds(), time.perf_counter()
            steer("release")
            steer("await-all")
            seconds = time.perf_counter() - began
            if worker.source == "pubsub":
                steer("await-acks")
            cpu, records = worker.cpu_seconds() - cpu, load.records * connectors
            figures = {"per_cpu_second": records / cpu, "per_second": records / seconds, "peak_mib": worker.mebibytes()}
            return figures | {"checksum": steer("audit")[0]["checksum"]}

    def pace(self, worker, load):
        """A steady rate, each record timed to its arrival at a consumer."""
        with self.running(worker, load) as steer:
            steer("await-reader")
            [audit] = steer("audit")
            if worker.source == "pubsub":
                steer("await-acks")
            return audit

    def start(self, worker, load):
        """From starting the process to the first record in the topic."""
        with worker, self.running(worker, load, released=True) as steer:
            steer("await-first")
            return {"start_ms": (time.perf_counter() - worker.started) * 1000}

    def idle(self, worker, load):
        with self.running(worker, load, released=True) as steer:
            steer("await-all")
            time.sleep(1)
            return {"idle_mib": worker.mebibytes("VmRSS")}


def while_alive(worker, *request):
    """Makes a call that would wait for long on a worker that has died."""
    answer = Future()

    def ask():
        try:
            answer.set_result(call(*request))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    while not wait([answer], timeout=0.25).done:
        if worker.process and worker.process.poll() is not None:
            raise WorkerDied(f"the worker exited with status {worker.process.returncode}")
    return answer.result()
