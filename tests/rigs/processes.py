"""Child processes on free loopback ports, and waiting for conditions."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is missing: `make test` installs it"
    return found


def _own_ports():
    """This pytest worker's share, shuffled: a port is unbound until its server has started."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    ports = list(range(10_000 + worker, 32_000, workers))
    random.SystemRandom().shuffle(ports)
    return itertools.cycle(ports)


_PORTS = _own_ports()


def free_port():
    """One below the ephemeral range, so that no client's connection takes it meanwhile."""
    while True:
        port = next(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def wait_until(condition, seconds=30, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(0.02)
    return value


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log: Path, **options):
        self.command, self.log_path, self.options = [str(part) for part in command], log, options
        self.popen = None

    def start(self):
        with self.log_path.open("a") as log:
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.options,
            )
        try:
            wait_until(self._is_up, what=self.command[0])
        except BaseException:
            self.kill()
            raise
        return self

    def is_ready(self):
        raise NotImplementedError

    def _is_up(self):
        assert self.popen.poll() is None, self.log
        return self.is_ready()

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for_log(self, text):
        """A background thread writes the log, so a line may come after its response."""
        wait_until(lambda: text in self.log, what=f"{text!r} in the log")

    def freeze(self):
        os.killpg(self.popen.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self.popen.pid, signal.SIGCONT)

    def kill(self):
        if self.popen and self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
