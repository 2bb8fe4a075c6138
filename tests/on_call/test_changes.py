"""No command reports a success that had no effect."""

import json

import pytest
from rigs.asgi import call, shielded
from rigs.processes import wait_until


@pytest.fixture
def site(store, tmp_path, weirlock):
    lists = {"limit": "2/hour", "allow": "198.51.100.0/24", "deny": "203.0.113.0/24"}
    lines = [f"{key} = {json.dumps(value)}" for key, value in {**store, **lists}.items()]
    (tmp_path / "weirlock.toml").write_text("\n".join(lines))
    return shielded(**store, **lists)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("unban 192.0.2.1", 0, "had no ban of its own, so nothing was changed"),
        ("reset 192.0.2.1", 0, "had used none of its quota, so nothing was changed"),
        ("unblock 192.0.2.1", 0, "Nothing was changed"),
        ("disallow 192.0.2.1", 1, "has no allowance of its own"),
        ("ban 198.51.100.7", 0, "allow list. For now the ban has no effect"),
        ("allow 203.0.113.7 --for 1h", 2, "is on the policy's deny list"),
        ("reset 192.0.2.0/28", 2, "is a range"),
        ("ban 10.9.9.9/0", 2, "from 0.0.0.0 to 255.255.255.255, and they would all be banned"),
        ("ban 2001::/12", 2, "add --yes"),
    ],
)
def test_a_change_without_effect_says_so(site, weirlock, arguments, status, words):
    done = weirlock(*arguments.split(), status=status)
    assert words in done.stdout + done.stderr
    assert not json.loads(weirlock(*arguments.split(), "--json", status=status).stdout).get(
        "changed"
    )
    assert call(site[0]).status_code == 200


def test_a_wide_ban_is_made_once_confirmed(site, weirlock):
    assert json.loads(weirlock("ban", "10.9.9.9/0", "--yes", "--json").stdout)["changed"]
    assert [ban.subject for ban in site[1].operator.bans()] == ["ip:0.0.0.0/0"]


def test_a_wide_range_in_a_list_is_spelled_out(site, weirlock):
    said = weirlock("ban", "--from", "-", input="45.1.2.3/3\n11.0.0.0/8\n").stderr
    assert "ip:32.0.0.0/3 is every address from 32.0.0.0 to 63.255.255.255" in said
    assert said.count("is every address") == 1
    weirlock("unban", "ip:32.0.0.0/3")
    assert [ban.subject for ban in site[1].operator.bans()] == ["ip:11.0.0.0/8"]


def test_a_change_says_what_still_stops_the_subject(site, weirlock):
    app, shield = site
    call(app), call(app)
    shield.operator.ban("192.0.2.1")
    wait_until(lambda: "2/hour" in weirlock("why", "192.0.2.1").stdout)
    said = weirlock("unban", "192.0.2.1").stdout.splitlines()
    assert said[0].startswith("ip:192.0.2.1 is unbanned")
    assert said[1].startswith("Still in force: ip:192.0.2.1 has used up 2/hour")


def test_a_program_hears_of_a_ban_that_does_not_bind(store):
    events = []
    _, shield = shielded(**store, mode="shadow", on_event=events.append)
    shield.operator.ban("192.0.2.1")
    wait_until(lambda: any("banned, but passes" in event.message for event in events))


def test_a_list_of_bans_says_how_many_have_no_effect(site, weirlock):
    said = weirlock("ban", "--from", "-", input="192.0.2.200\nuser:7\n").stderr
    assert "without effect" not in said
    weirlock("allow", "192.0.2.0/28", "--for", "1h")
    listed = "192.0.2.1\n192.0.2.201\n198.51.100.7\n"
    said = weirlock("ban", "--from", "-", input=listed).stderr
    assert "ip:192.0.2.1 is banned, but an allowance on its range lets it pass" in said
    assert "Bans without effect for now: 2 of 3" in said
    wait_until(lambda: "abnormal-usage" in call(site[0], peer="192.0.2.201").text)
    assert call(site[0], peer="192.0.2.1").status_code == 200
    assert call(site[0], peer="198.51.100.7").status_code == 200


def test_a_program_hears_of_a_list_of_bans_in_shadow_mode(store, tmp_path):
    (tmp_path / "list").write_text("192.0.2.1\n192.0.2.2\n")
    events = []
    _, shield = shielded(**store, mode="shadow", on_event=events.append)
    shield.operator.ban_list(tmp_path / "list")
    wait_until(lambda: any("without effect for now: 2 of 2" in event.message for event in events))


def test_allowances_are_listed_and_ended(site, weirlock):
    app, shield = site
    weirlock("allow", "192.0.2.1", "--for", "2h")
    (listed,) = json.loads(weirlock("allowances", "--json").stdout)["allowances"]
    assert (listed["subject"], 7000 < listed["seconds_left"] <= 7200) == ("ip:192.0.2.1", True)
    assert [each.subject for each in shield.operator.allowances()] == ["ip:192.0.2.1"]
    assert "has ended" in weirlock("disallow", "192.0.2.1").stdout
    assert weirlock("allowances").stdout == "There are no allowances.\n"
    assert not shield.operator.disallow("192.0.2.1")
    wait_until(lambda: call(app).status_code == 429)


def test_a_list_is_unbanned_and_the_rest_stay(site, weirlock, tmp_path):
    weirlock("ban", "--from", "-", input="192.0.2.1\n192.0.2.2\nuser:7\n")
    said = weirlock("unban", "--from", "-", input="192.0.2.1\nuser:7\nuser:8\n").stdout
    assert said == "Unbanned 2 subjects. 1 had no ban of their own.\n"
    error = weirlock("unban", "--from", "-", input="192.0.2.2\n192.0.2\n", status=2).stderr
    assert "line 2" in error
    assert [ban.subject for ban in site[1].operator.bans()] == ["ip:192.0.2.2"]


def test_a_real_denial_is_no_shadow_refusal(site):
    app, shield = site
    assert call(app, peer="203.0.113.7").status_code == 403
    counted = [line for line in shield.metrics().splitlines() if 'verdict="deny"' in line]
    assert counted == ['weirlock_decisions_total{verdict="deny",mode="enforce"} 1']


def test_a_store_full_of_bans_says_what_to_do(redis, weirlock):
    on = {"store": redis.url}
    for start, end in [(0, 100_000), (100_000, 200_000), (200_000, 250_000)]:
        weirlock(
            "ban", "--from", "-", on=on, input="".join(f"user:{n}\n" for n in range(start, end))
        )
    error = weirlock("ban", "user:ann", on=on, status=1).stderr
    assert "error: a store holds 250000 manual bans and allowances at most" in error
    weirlock("unban", "user:0", on=on)
    weirlock("ban", "user:ann", on=on)


def test_a_store_full_of_overrides_says_what_to_do(redis, weirlock, tmp_path):
    (tmp_path / "weirlock.toml").write_text(f'store = "{redis.url}"\nlimit = "2/hour"')
    weirlock(
        "limit", "--from", "-", input="".join(f"user:{n},site,9/hour\n" for n in range(250_000))
    )
    error = weirlock("limit", "user:ann", "site", "9/hour", status=1).stderr
    assert "error: a store holds 250000 overrides at most" in error
    weirlock("limit", "user:0", "site", "--clear")
    weirlock("limit", "user:ann", "site", "9/hour")
