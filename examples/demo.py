"""Start the example on four workers, send it a burst, and keep serving. `PORT` picks the port."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from weirlock import Shield

HERE = Path(__file__).parent
BURST = 40
CLIENTS = {
    "anonymous": {},
    "made-up key": {"X-API-Key": "a-guess"},
    "free": {"X-API-Key": "demo-free-key"},
    "paid": {"X-API-Key": "demo-paid-key"},
}


def pick_port() -> int:
    if "PORT" in os.environ:
        return int(os.environ["PORT"])
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", 8000)) != 0:
            return 8000
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])


def get(port: int, path: str, headers: dict[str, str]) -> HTTPResponse:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path, headers={"User-Agent": "weirlock-demo", **headers})
    response = connection.getresponse()
    response.read()
    connection.close()
    return response


def wait_for(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        try:
            get(port, "/health", {})
        except OSError:
            time.sleep(0.1)
        else:
            return
    sys.exit("The server did not start.")


def burst(port: int, name: str, headers: dict[str, str]) -> None:
    with ThreadPoolExecutor(BURST) as pool:
        responses = list(pool.map(lambda _: get(port, "/search", headers), range(BURST)))
    passed = sum(response.status == 200 for response in responses)
    waits = [response.headers["Retry-After"] for response in responses if response.status == 429]
    bar = "#" * passed + "." * len(waits)
    advice = f" (429, Retry-After: {waits[0]})" if waits else ""
    print(f"  {name:<12} {bar}  {passed:>2} passed, {len(waits):>2} refused{advice}")


def main() -> None:
    # Counts outlive a restart, so the last demo's are cleared.
    operator = Shield.from_file(HERE / "weirlock.toml").operator
    for subject in ("127.0.0.1", "user:1", "user:2"):
        operator.reset(subject)
    for subject in {"127.0.0.1", *(ban.subject for ban in operator.bans())}:
        operator.unban(subject)

    port = pick_port()
    serve = f"-m uvicorn api:app --port {port} --workers 4 --no-proxy-headers --log-level warning"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([sys.executable, *serve.split()], cwd=HERE) as server:
        try:
            wait_for(server, port)
            print(f"\nFour workers, one count. Each client sends {BURST} searches at once:\n")
            for name, headers in CLIENTS.items():
                burst(port, name, headers)
            print(
                "\nA made-up key gains nothing: it counts as its address.\n"
                f"\nServing on http://127.0.0.1:{port} until Ctrl-C. Try:\n"
                f"  curl -i http://127.0.0.1:{port}/search\n"
                f"  http://127.0.0.1:{port}/signup in a browser, to see a challenge\n"
                "  .venv/bin/weirlock why 127.0.0.1 --policy examples/weirlock.toml",
                flush=True,
            )
            server.wait()
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
