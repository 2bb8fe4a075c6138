"""A list reads the same in `deny` and in `ban --from`, or is refused with its cause."""

import json

import pytest
from rigs.asgi import call, shielded
from rigs.site import Site

from weirlock import PolicyError

A, B = "203.0.113.0/30", "198.51.100.7"
LISTS = {
    "Spamhaus": f'{{"cidr":"{A}","sblid":"S1"}}\n{{"cidr":"{B}/32"}}\n{{"type":"metadata"}}\n',
    "AbuseIPDB": json.dumps({"meta": {}, "data": [{"ipAddress": A, "score": 9}, {"ipAddress": B}]}),
    "AWS": json.dumps({"prefixes": [{"ip_prefix": A}], "ipv6_prefixes": [{"ipv6_prefix": B}]}),
    "a JSON list": f'# mine\n["{A}",\n "{B}"]',
    "CSV": f'note,IP Address,score\n"a, b",{A},1\n,,\n# old\n,"{B}",2\n',
    "CSV with semicolons": f"ipAddress;country\n{A};DE\n{B};FR\n",
    "one column": f"ip\n{A}\n{B}\n",
    "nginx": f"deny {A}; # scraper\n  DENY {B};\n",
    "nginx on one line": f"deny {A}; deny {B};",
    "semicolons": f"{A};{B};",
    "commas and spaces": f"{A}, {B} # two",
    "a span": f"203.0.113.0 - 203.0.113.3\n{B}-{B}",
    "comments": f"; as of 2026-01-05\n{A} ; was 203.0.113.4\n{B} ; 10:30:00\n",
}
SAVINGS = {
    "plainly": str.encode,
    "on Windows": lambda text: ("\n" + text).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "as UTF-16": lambda text: text.encode("utf-16"),
}
WRONG = {
    f"{A};198.51.100.700": "198.51.100.700",
    f"{A} ; {B} is its owner": 'its owner" is not',
    f"{A} scraper": 'scraper" is not',
    f"allow {A};": '"allow" can\'t be in a list',
    "deny all;": '"all" is not',
    "203.0.113.9-203.0.113.1": "from a lower address",
    f"ip,mask\n{B},255.255.255.0": "line 2: .* another column",
    f'{{"data": [{{"ipAddress": "{B}"}}, {{"host": "x"}}]}}': "has no address",
    f'{{"prefixes": ["{A}"], "hooks": ["{B}"]}}': 'under "hooks"',
    '{"prefixes": []}': "lists no addresses",
}


@pytest.mark.parametrize("shape", LISTS)
def test_a_list_reads_as_people_keep_it(shape, tmp_path):
    for saving, save in SAVINGS.items():
        (path := tmp_path / "list").write_bytes(save(LISTS[shape]))
        denying, banning = Site(deny=[{"file": path}]), Site()
        banning.shield.operator.ban_list(path)
        for site in (denying, banning):
            peers = ["203.0.113.0", "203.0.113.3", B, "203.0.113.4"]
            assert [site.status(peer=p) != 200 for p in peers] == [True] * 3 + [False], saving


@pytest.mark.parametrize("text", WRONG)
def test_a_list_that_is_partly_understood_is_an_error(text, write):
    with pytest.raises(PolicyError, match=WRONG[text]):
        Site(deny=[{"file": write(text)}])
    operator = Site().shield.operator
    with pytest.raises(ValueError, match=WRONG[text]):
        operator.ban_list(write(text))
    assert operator.bans() == []


@pytest.mark.parametrize(
    "text",
    [
        "# A geofeed\n192.0.2.0/24,NL,NL-NH,Amsterdam,\n",
        '{"values": [{"name": "A", "properties": {"addressPrefixes": ["192.0.2.0/24"]}}]}',
        '{"regions": [{"region": "a-1", "cidrs": [{"cidr": "192.0.2.0/24", "tags": ["OCI"]}]}]}',
    ],
)
def test_the_lists_of_clouds_are_read(text, tmp_path):
    (file := tmp_path / "list").write_text(text)
    app, _ = shielded(bots={"list": [{"file": file, "points": 50}]})
    options = {"headers": {"user-agent": "a/1"}}
    assert [call(app, peer=f"192.0.{n}.1", **options).status_code for n in (2, 3)] == [429, 200]


@pytest.mark.parametrize(
    "hooks", [["192.0.2.0/28"], {"prefixes_ipv4": ["192.0.2.0/28"], "prefixes_ipv6": []}]
)
def test_one_list_of_several_is_chosen_by_its_name(tmp_path, hooks):
    file = tmp_path / "meta.json"
    file.write_text(json.dumps({"version": 1, "HOOKS": hooks, "actions": ["198.51.100.0/24"]}))
    app, _ = shielded(deny=[{"file": file, "list": "hooks"}])
    assert [call(app, peer=peer).status_code for peer in ("192.0.2.1", "198.51.100.1")] == [
        403,
        200,
    ]
    with pytest.raises(PolicyError, match='did you mean "actions"'):
        shielded(deny=[{"file": file, "list": "action"}])
    with pytest.raises(PolicyError, match="add list = "):
        shielded(deny=[{"file": file}])
