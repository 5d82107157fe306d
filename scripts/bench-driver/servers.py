"""The replay server and the relays. Each is a process of its own, so no worker is charged for its CPU."""

import os
import subprocess
from typing import Self

from workers import binary


class Servers:
    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[str]] = []
        self.relays: dict[tuple[str, int], str] = {}

    def __enter__(self) -> Self:
        self.replay = self.launch("replay", os.environ["OFFTAKE_BENCH_BROKER"])
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def launch(self, *arguments: str) -> str:
        """Returns the server's address."""
        process = subprocess.Popen([binary("offtake-bench"), *arguments], stdout=subprocess.PIPE, text=True)
        self.processes.append(process)
        address = process.stdout.readline().strip() if process.stdout else ""
        if not address:
            raise SystemExit(f"error: offtake-bench {' '.join(arguments)} did not start")
        return address

    def relay(self, address: str, server: str, round_trip_ms: int) -> str:
        if (server, round_trip_ms) not in self.relays:
            self.relays[server, round_trip_ms] = self.launch("relay", address, server, str(round_trip_ms))
        return self.relays[server, round_trip_ms]

    def source(self, round_trip_ms: int) -> str:
        return self.relay("127.0.0.1:0", self.replay, round_trip_ms) if round_trip_ms else self.replay

    def broker(self, round_trip_ms: int) -> str:
        if not round_trip_ms:
            return os.environ["OFFTAKE_BENCH_BROKER"]
        advertised, listener = os.environ[f"OFFTAKE_BENCH_BROKER_{round_trip_ms}"].split()
        return self.relay(advertised, listener, round_trip_ms)
