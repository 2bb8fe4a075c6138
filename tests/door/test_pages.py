"""The page that a navigation gets in place of a refusal's JSON."""

import pytest
from fastapi import Depends
from fastapi.responses import PlainTextResponse
from rigs import answers
from rigs.asgi import call, shielded
from rigs.shop import IMAGE, NAVIGATION, SCRIPT

from weirlock import Caller, PolicyError, Refused


@pytest.fixture(autouse=True)
def _still(rate_limits):
    pass


def refused(app, headers=NAVIGATION, **options):
    call(app)
    return call(app, headers=headers, **options)


def test_only_a_navigation_gets_the_page():
    app, _ = shielded(limit="1/hour")
    plain_http, through_a_worker = (
        {"accept": "text/html"},
        {**NAVIGATION, "sec-fetch-mode": "same-origin"},
    )
    for headers in (NAVIGATION, plain_http, through_a_worker):
        page = refused(app, headers)
        assert (page.status_code, page.headers["retry-after"]) == (429, "3600")
        assert "You can try again in 60 minutes." in page.text
        assert "hasn’t gone through" not in page.text  # noqa: RUF001
    for headers in (SCRIPT, IMAGE, {}, {**SCRIPT, "accept": "text/html"}):
        assert refused(app, headers).json()["detail"] == "Rate limit exceeded"


def test_a_form_is_said_not_to_have_been_sent():
    assert "Your form has" in refused(shielded(limit="1/hour")[0], method="POST").text


def test_the_reference_names_the_caller_and_the_address():
    app, _ = shielded(limit="1/hour", identify=lambda _: Caller("ann"))
    assert ">user:ann ip:192.0.2.1</code>" in refused(app).text


def test_the_apps_own_handler_wins():
    app, _ = shielded(limit="1/hour")
    app.exception_handler(Refused)(lambda *_: PlainTextResponse("ours", 429))
    assert refused(app).text == "ours"


@pytest.mark.parametrize(
    ("accepted", "expected"),
    [
        ("de-AT,en;q=0.5", ['lang="de"', "60 Minuten"]),
        ("ar", ['lang="ar" dir="rtl"']),
        ("nl-BE", ['lang="nl"', "Over 60 minuten &lt;3", "Please come back later"]),
        ("pt-PT", ['lang="pt-pt"', "Volte", "60 minutos"]),
        ('"><script>', ['lang="en"']),
    ],
)
def test_it_follows_the_browsers_language(accepted, expected):
    texts = {"NL": {"in_minutes": "Over {n} minuten <3"}, "pt_PT": {"refused_heading": "Volte"}}
    app, _ = shielded(limit="1/hour", pages={"texts": texts})
    page = refused(app, {**NAVIGATION, "accept-language": accepted}).text
    assert [text for text in expected if text not in page] == []


def test_a_template_replaces_it(tmp_path):
    (template := tmp_path / "own.html").write_text(
        "\ufeff{{heading}}|{{message}}|{{reference}}|{{x}}"
    )
    app, _ = shielded(deny="192.0.2.1", pages={"template": template})
    heading, message, *rest = refused(app).text.split("|")
    assert "open this site" in heading
    assert "Waiting won" in message
    assert rest == ["ip:192.0.2.1", "{{x}}"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pages": {"texts": {"nl": {"try_agian": "x"}}}}, 'did you mean "try_again"'),
        ({"pages": {"texts": {"dutch": {}}}}, "a language's tag"),
        ({"pages": {"texts": {"nl": {"in_days": "Later"}}}}, "put {n}"),
        ({"pages": {"template": __file__.replace("test_pages", "test_gate")}}, "put {{message}}"),
        ({"challenge": {"cookie_domain": "https://a.test"}}, "without a scheme"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(PolicyError) as raised:
        shielded(**settings)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("host", "is_covered"), [("Shop.A.test:8", True), ("a.test", True), ("not-a.test", False)]
)
def test_a_cookie_domain_is_set_only_where_a_browser_would_keep_it(host, is_covered):
    challenge = {"difficulty": 1, "cookie_domain": ".A.test"}
    app, _ = shielded(rules=[{"name": "all", "challenge": "always"}], challenge=challenge)
    body = f"altcha={answers.right(call(app))}".encode()
    reply = call(app, "/.weirlock/pass", method="POST", headers={"host": host}, body=body)
    assert reply.headers["set-cookie"].endswith("; Domain=a.test") == is_covered


def test_openapi_describes_a_challenge():
    document = shielded(bots=True)[0].openapi()
    assert "429" in document["paths"]["/"]["get"]["responses"]
    problem = document["components"]["schemas"]["RateLimitProblem"]
    assert {"challenge", "submit"} <= problem["properties"].keys()


def test_a_limit_for_everyone_blames_nobody():
    app, _ = shielded(rules=[{"name": "all", "by": "global", "limit": "1/hour"}])
    page = refused(app).text
    assert ("from you" in page, "You can try again in 60 minutes." in page) == (False, True)


def test_no_time_is_promised_for_a_slot():
    app, shield = shielded()
    app.get("/busy", dependencies=[Depends(shield.limit(concurrent=1))])(
        lambda: call(app, "/busy", headers=NAVIGATION).text
    )
    page = call(app, "/busy").json()
    assert ("try again in a moment" in page, "You can try again in" in page) == (True, False)
