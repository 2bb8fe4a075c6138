"""Memory under ten minutes of ever new clients: `python -m bench.soak [MINUTES]`."""

import re
import sys
import tempfile
from pathlib import Path

from rigs import redis as redis_rig

from bench.fastapi_cost import App
from bench.gateway_cost import COMMAND
from bench.load import Server, load


def megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.popen.pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) / 1024


def main(minutes: int) -> None:
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as name,
        redis_rig.Server(folder := Path(name)) as redis,
        App("Weirlock full, local://", folder, "") as local,
        App("Weirlock full, Redis", folder, redis.url) as remote,
    ):
        (folder / "soak.toml").write_text('trusted_proxies = ["127.0.0.1"]\n[ban]\n[bots]')
        serve = f"{COMMAND} serve --listen {{port}} --upstream {local.url} --limit 1000/day"
        with Server(f"{serve} --policy {folder}/soak.toml", folder) as gateway:
            print("| Minute | Requests | Local MB | Redis MB | Proxy MB |\n|---|---|---|---|---|")
            requests = 0
            for minute in range(1, minutes + 1):
                requests += sum(
                    run.requests for run in load(gateway, remote, seconds=60, clients=0)
                )
                sizes = " | ".join(f"{megabytes(one):.1f}" for one in (local, remote, gateway))
                print(f"| {minute} | {requests:,} | {sizes} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
