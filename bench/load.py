"""Loading servers on loopback with wrk, and reading what that cost them."""

import ctypes
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from rigs.processes import Process, accepts, free_port, program

ROOT = Path(__file__).parents[1]
# Whatever is measured runs on the first. Everything else inherits the second.
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]


class Server(Process):
    """`command` holds {port}."""

    def __init__(self, command: str, folder: Path, core: int = SERVER_CORE, **env: str) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        words = ["taskset", "-c", core, *command.format(port=self.port).split()]
        env = {**os.environ, "WEIRLOCK_TABLE_DIR": str(folder / f"tables-{self.port}"), **env}
        super().__init__(words, folder / f"{self.port}.log", cwd=ROOT, env=env)

    def is_ready(self) -> bool:
        return accepts(self.port)


@dataclass
class Run:
    requests: int
    per_second: float
    p50_ms: float
    p99_ms: float
    cpu_micros: float
    """For each request, over all of the server's threads."""


def cpu_micros(process: Process) -> float:
    return _cpu_nanos(process.popen.pid) / 1000


def _cpu_nanos(pid: int) -> int:
    """Of all of its threads, even ended ones, and of its children, such as gunicorn's worker."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return time.clock_gettime_ns(clock.value) + sum(_cpu_nanos(int(each)) for each in children)


def load(
    *servers: Server,
    seconds: int = 2,
    connections: int = 64,
    clients: int = 10_000,
    refusing: Server | None = None,
    script: str = "clients.lua",
) -> list[Run]:
    """Loads all `servers` at the same time. Each must allow all requests, or refuse nearly all."""
    wrk = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    wrk += ["-s", str(ROOT / "bench" / script)]
    before = [cpu_micros(server) for server in servers]
    commands = [[*wrk, s.url, "--", str(100 if s is refusing else clients)] for s in servers]
    loaders = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    results = [loader.communicate()[0].splitlines()[-1].split() for loader in loaders]
    runs = []
    for server, start, result in zip(servers, before, results, strict=True):
        requests, micros, failed, refused, p50, p99 = map(int, result)
        if failed or (refused < 0.9 * requests if server is refusing else refused):
            sys.exit(f"{failed} failed and {refused} of {requests} refused:\n{server.log[-2000:]}")
        cpu = (cpu_micros(server) - start) / requests
        runs.append(Run(requests, requests / micros * 1e6, p50 / 1000, p99 / 1000, cpu))
    return runs
