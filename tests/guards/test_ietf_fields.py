"""A client reads `r=0;t=N` as "nothing for N seconds", so N is the time until there is more."""

import re

import pytest
from rigs.asgi import call, shielded

from weirlock import PolicyError

ON_THE_HOUR = 1_800_000_000


def state(reply):
    """`r`, `t` and `X-RateLimit-Reset`."""
    left, seconds = re.search(r";r=(\d+);t=(\d+)", reply.headers["ratelimit"]).groups()
    return int(left), int(seconds), int(reply.headers["x-ratelimit-reset"])


def test_with_nothing_left_t_is_the_time_until_the_next_request_fits(client):
    _, last, refused = (client("/two") for _ in range(3))
    left, seconds, reset = state(last)
    assert (last.status_code, left) == (200, 0)
    assert int(refused.headers["retry-after"]) <= seconds <= 1800
    assert 3500 < reset <= 3600
    assert state(refused)[1] == int(refused.headers["retry-after"])


@pytest.mark.parametrize(
    ("algorithm", "until_more", "until_full"),
    [
        ("token-bucket", 1200, 3000),
        ("fixed-window", 3000, 3000),
        ("sliding-log", 3000, 3600),
        ("sliding-window", 3000, 3600),
    ],
)
def test_a_client_that_waits_t_gets_in_and_no_sooner(
    store, rate_limits, algorithm, until_more, until_full
):
    rate_limits.move_to(ON_THE_HOUR)
    app, _ = shielded(
        limit=f"2/hour {algorithm}", headers=["x-ratelimit", "ietf-draft-10"], **store
    )
    left, seconds, reset = state(call(app))
    assert (left, seconds) == (1, reset)
    rate_limits.advance(600)
    assert state(call(app)) == (0, until_more, until_full)
    rate_limits.advance(until_more - 1)
    assert call(app).status_code == 429
    rate_limits.advance(1)
    assert call(app).status_code == 200


def test_draft_12_renames_the_parameters():
    reply = call(shielded(limit="100/minute", headers="ietf-draft-12")[0])
    assert reply.headers["ratelimit-policy"] == '"site";q=100;w=60'
    assert reply.headers["ratelimit"] == '"site";a=99;w=1'
    with pytest.raises(PolicyError, match="choose one"):
        shielded(headers=["ietf-draft-10", "ietf-draft-12"])
