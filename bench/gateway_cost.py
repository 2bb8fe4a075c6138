"""The gateway beside nginx with `limit_req`: one worker each, in front of one upstream."""

import os
import sys
from pathlib import Path
from statistics import median

from rigs.processes import program

from bench.load import LOAD_CORE, Run, Server, load

COMMAND = os.environ.get("WEIRLOCK_COMMAND", Path(sys.executable).with_name("weirlock"))
ROUNDS = 9

UPSTREAM = 'server { listen 127.0.0.1:PORT; location / { return 200 "hello"; } }'
PROXY = """
limit_req_zone $binary_remote_addr zone=clients:16m rate=RATE;
limit_req_status 429;
set_real_ip_from 127.0.0.1;
real_ip_header X-Forwarded-For;
upstream app { server 127.0.0.1:UPSTREAM; keepalive 128; keepalive_requests 100000000; }
server {
  listen 127.0.0.1:PORT;
  location / {
    limit_req zone=clients BURST;
    proxy_pass http://app;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $host;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Host $host;
    proxy_set_header X-Forwarded-Proto $scheme;
  }
}
"""


def nginx(folder: Path, site: str, **options: int) -> Server:
    server = Server(f"{program('nginx')} -e /dev/null -c {folder}/{{port}}.conf", folder, **options)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    http = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    http += "access_log off; keepalive_requests 100000000;" + site.replace("PORT", str(server.port))
    top = f"daemon off; master_process off; error_log /dev/null crit; pid {folder}/nginx.pid;"
    (folder / f"{server.port}.conf").write_text(f"{top} events {{}} http {{ {http} }}")
    return server


def compare(folder: Path, refuses: bool) -> tuple[float, list[Run]]:
    """Our requests per CPU second as a share of nginx's, and a run of each."""
    rate, burst = ("1r/m", "") if refuses else ("1000r/s", "burst=1000 nodelay")
    limit = "1/minute" if refuses else "1000/second"
    (folder / "gateway.toml").write_text(f'limit = "{limit}"\ntrusted_proxies = ["127.0.0.1"]')
    with nginx(folder, UPSTREAM, core=LOAD_CORE) as upstream:
        site = PROXY.replace("UPSTREAM", str(upstream.port))
        serve = f"{COMMAND} serve --listen {{port}} --workers 1 --upstream {upstream.url}"
        with (
            Server(f"{serve} --policy {folder}/gateway.toml", folder) as ours,
            nginx(folder, site.replace("RATE", rate).replace("BURST", burst)) as theirs,
        ):
            rounds = [
                [
                    load(one, seconds=1, refusing=one if refuses else None)[0]
                    for one in (ours, theirs)
                ]
                for _ in range(1 + ROUNDS)
            ][1:]
    return median(100 * b.cpu_micros / a.cpu_micros for a, b in rounds), rounds[-1]
