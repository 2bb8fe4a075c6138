"""The first seconds of a tenfold flood, a flood from new addresses, and one under gunicorn."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rigs.flood import Crowd, Fate, play, share_served
from rigs.wsgi import Gunicorn

from bench.overload import send

ONSET, END = 4, 14
CAPACITY = 50
LIGHT = Crowd("light", "/small-pool", 10, 15, 0, END)


def seconds_under(fates: Sequence[Fate], least_rate: float) -> float:
    halves = [int(2 * (fate.sent + fate.latency)) for fate in fates if fate.status == 200]
    return sum(2 * halves.count(half) < least_rate for half in range(2 * ONSET, 2 * END)) / 2


def summary(fates: Sequence[Fate], capacity: float) -> str:
    share = share_served(fates, "light", ONSET + 2, END)
    slow = seconds_under(fates, capacity / 2)
    return f"{slow} s under half of capacity; {share:.0%} of light requests from the third second"


def run(folder: Path) -> Iterator[tuple[str, str]]:
    for clients in (10, 5000):
        flood = Crowd("flood", "/small-pool", clients, 10 * CAPACITY, ONSET, END)
        fates = send(folder, "[overload]", [LIGHT, flood])
        yield f"A tenfold flood from {clients:,} addresses", summary(fates, CAPACITY)
    settings = {"overload": True, "trusted_proxies": "127.0.0.1", "store": "memory://"}
    crowds = [Crowd("light", "/slow", 10, 15, 0, END), Crowd("flood", "/slow", 10, 150, ONSET, END)]
    for kind, workers in (("sync", 5), ("gthread", 1)):
        factory = "ten_a_second_for_each_thread()"
        with Gunicorn(folder, factory, kind, workers, threads=5, **settings) as server:
            fates = play(server.port, crowds)
        yield f"A threefold flood on gunicorn's {kind} workers", summary(fates, CAPACITY)
