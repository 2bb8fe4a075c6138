"""Runs the README's first example under two uvicorn workers, with whatever is installed."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from rigs.manual import examples


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except OSError:
        time.sleep(0.1)
    finally:
        connection.close()


def main(folder):
    Path(folder, "main.py").write_text(examples("python")["README.md"][0], "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    uvicorn = [sys.executable, "-m", "uvicorn", "main:app", f"--port={port}", "--workers=2"]
    env = {**os.environ, "WEIRLOCK_TABLE_DIR": str(Path(folder, "tables"))}
    with subprocess.Popen([*uvicorn, "--no-access-log"], cwd=folder, env=env) as server:
        try:
            assert any(get(port, "/health") for _ in range(600)), "the app did not start"
            started = time.monotonic()
            statuses = Counter(get(port, "/search") for _ in range(100))
            refilled = (time.monotonic() - started) / 2
            assert statuses.keys() == {200, 429}, statuses
            assert 30 <= statuses[200] <= 30 + refilled, statuses
            why = [sys.executable, "-m", "weirlock", "why", "127.0.0.1"]
            assert "GET /search" in subprocess.check_output(why, cwd=folder, env=env, text=True)
        finally:
            server.terminate()


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
    main(name)
