import gzip
import json
from datetime import datetime, timedelta, timezone
from urllib.parse import quote

import pytest

START = datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=2)))
POLICY = 'trusted_proxies = ["10.0.0.1"]\n[[rule]]\nname = "api"\nmatch = "GET /api"\nlimit = "2/minute"\n[bots]\nweights.walk = 1'  # noqa: E501
# Seconds, address, target, agent and status.
TRAFFIC = [
    (0, "192.0.2.1", "/api?q=1", 'curl/8 "x"', 200),
    (2, "192.0.2.1", "/%61pi", "curl/8", 200),
    (1, "192.0.2.1", "/api", "curl/8", 200),
    (3, "2001:db8::1", "/", "sqlmap/1.9", 200),
    (40, "192.0.2.1", "/api", "", 200),
]
VERDICTS = ["allow", "throttle", "allow", "challenge", "allow"]


def common(time, address, target, agent, status):
    return (
        f'{address} - frank jones [{time:%d/%b/%Y:%H:%M:%S %z}] "GET {target} HTTP/1.1" {status} 9'
    )


def combined(*entry):
    return f'{common(*entry)} "-" {json.dumps(entry[3] or "-")}'


def behind_a_proxy(time, address, *rest):
    return f'{combined(time, "10.0.0.1", *rest)} "203.0.113.9, {address}" 0.004'


def with_syslog(*entry):
    return f"<190>Mar  1 12:00:00 10.9.9.9 nginx[71]: shop.test:443 {combined(*entry)}"


def caddy(time, address, target, agent, status):
    headers = {"User-Agent": [agent]} if agent else {}
    request = {"remote_ip": "10.7.7.7", "client_ip": address, "method": "GET", "uri": target}
    request["headers"] = headers
    return json.dumps(
        {"level": "info", "ts": time.timestamp(), "request": request, "status": status}
    )


def traefik(time, address, target, agent, status):
    request = {"ClientHost": address, "RequestMethod": "GET", "RequestPath": target}
    rest = {"DownstreamStatus": status, "StartUTC": time.isoformat(), "request_User-Agent": agent}
    return json.dumps({**request, **rest})


def nginx(time, address, target, agent, status):
    request = {"remote_addr": address, "request": f"GET {target} HTTP/2.0", "status": str(status)}
    return json.dumps(
        {"time_local": f"{time:%d/%b/%Y:%H:%M:%S %z}", **request, "http_user_agent": agent}
    )


def docker(*entry):
    return json.dumps({"log": combined(*entry) + "\n", "stream": "stdout"})


def after_its_chain(time, address, *rest):
    return f'"203.0.113.9, {address}" {combined(time, "10.0.0.1", *rest)}'


def after_a_bare_chain(time, address, *rest):
    return f"203.0.113.9, {address} {combined(time, '10.0.0.1', *rest)}".replace("+0200", "+02:00")


def utc(time, form="%Y-%m-%dT%H:%M:%S.%fZ"):
    return time.astimezone(timezone.utc).strftime(form)


def load_balancer(time, address, target, agent, status):
    start = f"h2 {utc(time)} app/shop/7 {address}:40001 10.1.1.1:80 0.1 0.2 0.0 {status} - 9 9"
    return f'{start} "GET https://shop.test:443{target} HTTP/2.0" {json.dumps(agent or "-")} - -'


def envoy(time, address, target, agent, status):
    start = f'[{utc(time)}] "GET {target} HTTP/2" {status} - 0 9 3 2 "{address}"'
    return f'{start} {json.dumps(agent or "-")} "id" "shop.test" "10.1.1.1:80"'


def istio(time, address, target, agent, status):
    start = f'[{utc(time)}] "GET {target} HTTP/2" {status} - via_upstream - "-" 0 9 3 2 "{address}"'
    end = "inbound|80|| 127.0.0.6:1 10.1.1.1:80 10.0.0.1:40001 - default"
    return f'{start} {json.dumps(agent or "-")} "id" "shop.test" "10.1.1.1:80" {end}'


def cloudflare(time, address, target, agent, status):
    request = {"ClientIP": address, "ClientRequestMethod": "GET", "ClientRequestURI": target}
    rest = {"EdgeResponseStatus": status, "EdgeStartTimestamp": int(time.timestamp()) * 10**9}
    return json.dumps({**request, **rest, "ClientRequestUserAgent": agent})


def cloudfront(time, address, target, agent, status):
    (path, _, query), moment = target.partition("?"), utc(time, "%Y-%m-%d\t%H:%M:%S")
    cells = [moment, "AAA1", 9, address, "GET", "cdn.test", path, status, "-", quote(agent) or "-"]
    return "\t".join(map(str, [*cells, query or "-"]))


def haproxy(time, address, target, _, status):
    start = f"Mar  1 12:00:00 lb haproxy[7]: {address}:40001 [{time:%d/%b/%Y:%H:%M:%S}.100] fe be/s"
    return f'{start} 0/0/0/1/1 {status} 9 - - ---- 1/1/0/0/0 0/0 {{a.test}} "GET {target} HTTP/1.1"'


def uvicorn(time, address, target, _, status):
    line = f'INFO:     {address}:40001 - "GET {target} HTTP/1.1" {status} OK'
    return f"{time:%Y-%m-%d %H:%M:%S},000 {line}"


def log(form=combined, traffic=TRAFFIC):
    return "".join(form(START + timedelta(seconds=s), *rest) + "\n" for s, *rest in traffic)


@pytest.fixture
def replay(weirlock, tmp_path):
    (tmp_path / "weirlock.toml").write_text(f'store = "redis://127.0.0.1:1"\n{POLICY}')

    def replay(*contents, flags=("--each",), **options):
        for number, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / f"{number}.log").write_bytes(data)
        return weirlock("replay", *(f"{n}.log" for n in range(len(contents))), *flags, **options)

    return replay


def column(done, name="verdict"):
    return [json.loads(line)[name] for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    "form",
    [
        combined,
        behind_a_proxy,
        after_its_chain,
        after_a_bare_chain,
        with_syslog,
        caddy,
        traefik,
        nginx,
        docker,
        load_balancer,
        envoy,
        istio,
        cloudflare,
        cloudfront,
    ],
)
def test_every_format_gives_the_same_verdicts(form, replay):
    done = replay(log(form))
    assert (column(done), column(done, "line"), done.stderr) == (VERDICTS, [1, 2, 3, 4, 5], "")
    assert column(done, "subject")[2:4] == ["ip:192.0.2.1", "ip:2001:db8::/64"]
    assert column(done, "rule") == ["api", "api", "api", None, "api"]
    assert column(done, "risk") == [1, 1, 1, 51, 21]


@pytest.mark.parametrize("form", [haproxy, uvicorn])
def test_formats_without_an_agent_give_the_same_clients_and_limits(form, replay):
    done = replay(log(form))
    assert (column(done), done.stderr) == (["allow", "throttle", "allow", "allow", "allow"], "")
    assert column(done, "subject")[2:4] == ["ip:192.0.2.1", "ip:2001:db8::/64"]


def test_the_summary_lists_the_clients_refused_most(replay):
    assert "MOST REFUSED" in replay(log(uvicorn), flags=()).stdout


def test_a_header_names_the_columns(replay):
    header = "#Version: 1.0\r\n#Fields: c-ip sc-status cs-method cs-uri-stem date time\r\n"
    done = replay(header + "192.0.2.1\t200\tGET\t/api\t2026-03-01\t12:00:00\r\n" * 3)
    assert (column(done), column(done, "line")) == (["allow", "allow", "throttle"], [3, 4, 5])


PLANS = 'limit = {{ anonymous = "1/hour", default = "1/hour", pro = "{}/hour" }}'
# Each with the flags that name its caller and tier.
WITH_CALLERS = {
    "JSON": (
        lambda e, u: nginx(*e)[:-1] + f', "a": {{"id": "{u}", "plan": "pro"}}}}',
        "a.id a.plan",
    ),
    "pairs": (lambda e, u: f'{combined(*e)} uid="{u}" plan=pro', "uid plan"),
    "common": (lambda e, u: combined(*e).replace("frank jones", u) + " plan=pro", "user plan"),
}


@pytest.mark.parametrize("shape", WITH_CALLERS)
def test_a_change_of_plan_shows_who_fares_differently(shape, replay, tmp_path):
    form, fields = WITH_CALLERS[shape]
    (tmp_path / "old.toml").write_text(PLANS.format(5))
    (tmp_path / "weirlock.toml").write_text(PLANS.format(3))
    entry = (START, "192.0.2.1", "/", "curl/8 uid=forged", 200)
    lines = "\n".join(form(entry, user) for user in ["acme"] * 6 + ["tiny"] * 3)
    flags = ["--against=old.toml", f"--caller={fields.split()[0]}", f"--tier={fields.split()[1]}"]
    against = json.loads(replay(lines, flags=[*flags, "--json"]).stdout)["against"]
    acme = {"subject": "user:acme", "requests": 2, "verdict": "throttle", "rule": "site"}
    assert against["newly_refused"] == {"requests": 2, "clients": [acme]}
    assert against["newly_allowed"]["requests"] == 0
    assert "Newly refused: 2 requests, from 1 client." in replay(lines, flags=flags).stdout
    each = replay(lines, flags=[*flags, "--each"])
    assert column(each, "old_verdict")[3:6] == ["allow", "allow", "throttle"]


def test_a_field_that_no_line_has_is_an_error(replay):
    assert 'the field "usr"' in replay(log(), flags=["--caller=usr"], status=1).stderr


@pytest.mark.parametrize(
    "rest", ["", " 0.004", ' uct="0.1" uht="0.2"', ' "-" "-" 42 "router" "-" 3ms']
)
def test_a_header_that_is_not_recorded_is_not_missing(rest, replay):
    assert max(column(replay(log(lambda *entry: common(*entry) + rest)), "risk")) == 1


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("Mar", "MAR").replace("\n", "  \n").rstrip(),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(save, replay):
    done = replay(save(log()))
    assert (column(done), done.stderr) == (VERDICTS, "")


def test_standard_input_and_several_logs_by_time(replay):
    assert column(replay(input=log())) == VERDICTS
    done = replay(log(caddy, TRAFFIC[1::2]), log(combined, TRAFFIC[::2]), "")
    assert column(done) == ["allow", "allow", "throttle", "challenge", "allow"]
    assert column(done, "file") == ["1.log", "1.log", "0.log", "0.log", "1.log"]


def test_a_wild_time_or_an_appended_older_log_does_not_stop_the_clock(replay):
    steady = [(60 * n, "192.0.2.1", "/api", "curl/8", 200) for n in range(12_000)]
    done = replay(
        log(combined, [*steady[:9], (10**9, "192.0.2.7", "/", "curl/8", 200), *steady[9:]])
    )
    assert set(column(done)) == {"allow"}
    done = replay(log(combined, steady + steady))
    assert column(done)[-6000:] == ["allow"] * 6000
    assert "out of order" in done.stderr


def test_the_summary_names_rules_clients_and_unreadable_lines(replay):
    junk = "\x1b[31mjunk\n" * 7 + "x" * 300_000 + "\n"
    text = replay(junk + log(), flags=()).stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["api", "3", "1", "0", "0", "0"] in rows
    assert "risk 51 (scanner_agent 50, walk 1)" in text
    assert ("8 unreadable lines" in text, text.count("junk"), "\x1b" in text) == (True, 5, False)
    summary = json.loads(replay(log(), flags=["--json"]).stdout)
    assert (summary["requests"], summary["clients"][0]["rule"]) == (5, "api")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "0.log is empty"),
        ("Dear diary\n", "neither JSON nor in the common or combined format"),
        ('{"level": "info"}\n', "it has no time"),
        (log().replace("192.0.2.1", "host").replace("2001:db8::1", "h"), "no client address"),
        (gzip.compress(log().encode())[:-9], "can't read 0.log"),
        ('INFO:     192.0.2.1:40001 - "GET / HTTP/1.1" 200 OK\n', "starts with %(asctime)s"),
    ],
    ids=["empty", "prose", "json", "names", "cut", "uvicorn"],
)
def test_a_log_that_cannot_be_read_is_an_error_with_its_cause(content, cause, replay):
    assert cause in replay(content, status=1).stderr


def test_a_store_that_is_named_is_left_alone(weirlock, tmp_path):
    (tmp_path / "weirlock.toml").write_text(POLICY)
    line = common(START, *TRAFFIC[0][1:])
    done = weirlock("replay", "--json", "--store", f"local://{tmp_path}/table", input=line)
    assert (json.loads(done.stdout)["requests"], (tmp_path / "table").exists()) == (1, False)
    assert "ignores --store" in done.stderr


NOON = "01/Mar/2026:12:00:00 +0000"
LINES_WITH_A_HOST = [
    f'[{NOON}] - 200 200 - GET https a.test "/x" [Client 192.0.2.1] [Length 5] "curl/8" "-"',
    f'[{NOON}] 404 - GET http a.test "/x" [Client 192.0.2.1] [Length 5] [Gzip -] "curl/8" "-"',
    load_balancer(START, "192.0.2.1", "/x", "curl/8", 200).replace("shop.test", "a.test"),
    caddy(START, "192.0.2.1", "/x", "curl/8", 200).replace('"uri"', '"host": "a.test", "uri"'),
    traefik(START, "192.0.2.1", "/x", "curl/8", 200).replace("{", '{"RequestHost": "a.test", '),
    json.dumps(
        {
            "start_time": utc(START),
            "method": "GET",
            "x-envoy-origin-path": "/x",
            "response_code": 200,
            "downstream_remote_address": "192.0.2.1:50001",
            ":authority": "a.test",
        }
    ),
]


@pytest.mark.parametrize("line", LINES_WITH_A_HOST)
def test_a_rule_on_a_host_sees_it(line, replay, tmp_path):
    rule = '[[rule]]\nmatch = "/x"\nwhen.host = "a.test"\nlimit = "1/day"'
    (tmp_path / "weirlock.toml").write_text(rule)
    done = replay(f"{line}\n{line}\n")
    assert (column(done), column(done, "subject")[0]) == (["allow", "throttle"], "ip:192.0.2.1")


def test_a_quote_in_traefiks_target_ends_nothing(replay):
    line = f'192.0.2.1 - - [{NOON}] "GET /api?x=md5("hi") HTTP/1.1" 404 19 "-" "-" 1 "-" "-" 0ms\n'
    assert column(replay(line * 3)) == ["allow", "allow", "throttle"]


def test_cloudfronts_forwarded_client_is_read(replay):
    fields = "#Fields: date time c-ip cs-method cs-uri-stem sc-status x-forwarded-for\n"
    line = "2026-03-01\t12:00:00\t10.0.0.1\tGET\t/a\t200\t198.51.100.1,\\x20192.0.2.7\n"
    assert column(replay(fields + line), "subject") == ["ip:192.0.2.7"]


def test_a_flood_in_a_log_of_whole_seconds_earns_its_ban(replay, tmp_path):
    (tmp_path / "weirlock.toml").write_text('limit = "300/minute"\n[ban]')
    flood = [(number // 75, "192.0.2.1", "/", "curl/8", 200) for number in range(75 * 30)]
    assert "ban" in column(replay(log(traffic=flood)))
