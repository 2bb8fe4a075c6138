"""Charges through the HTTP API, beside nginx answering "hello": one worker each."""

from pathlib import Path
from statistics import median

from bench.gateway_cost import COMMAND, ROUNDS, UPSTREAM, nginx
from bench.load import Server, load

POLICY = 'rule = [{ name = "tokens", meter = "tokens", limit = "1_000_000_000/month" }]'
# charges.lua has it too.
TOKEN = "the-token-of-the-benchmark"


def compare(folder: Path) -> tuple[float, float, float]:
    """Charges per CPU second as a share of nginx's answers, and the CPU µs of each."""
    (folder / "api.toml").write_text(POLICY)
    serve = f"{COMMAND} serve --api --listen {{port}} --workers 1 --policy {folder}/api.toml"
    with Server(serve, folder, WEIRLOCK_API_TOKEN=TOKEN) as api, nginx(folder, UPSTREAM) as hello:
        rounds = [
            (load(api, seconds=1, script="charges.lua")[0], load(hello, seconds=1)[0])
            for _ in range(1 + ROUNDS)
        ][1:]
    return (
        median(100 * theirs.cpu_micros / ours.cpu_micros for ours, theirs in rounds),
        median(ours.cpu_micros for ours, _ in rounds),
        median(theirs.cpu_micros for _, theirs in rounds),
    )
