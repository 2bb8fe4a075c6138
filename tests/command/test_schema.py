"""The policy's JSON Schema says what the reader takes, and the shells take their completions."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from rigs.manual import ROOT, examples
from rigs.processes import program

from weirlock import PolicyError, Shield

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SCHEMA = json.loads((ROOT / "crates/weirlock-cli/src/policy.schema.json").read_text())
EVERY_KEY = max((ROOT / "tests/formats").glob("*/every-key.toml"))


def nodes(schema=SCHEMA, path=()):
    """Each part of the schema, with its path in a policy."""
    if "$ref" in schema:
        schema = SCHEMA["definitions"][Path(schema["$ref"]).name]
    yield path, schema
    for part in schema.get("allOf", ()):
        yield from nodes(part, path)
    if "properties" in schema.get("items", {}):
        yield from nodes(schema["items"], (*path, 0))
    for key, part in schema.get("properties", {}).items():
        yield from nodes(part, (*path, key))


def having(keyword):
    found = [(path, schema[keyword]) for path, schema in nodes() if keyword in schema]
    return [pytest.param(*each, id=".".join(map(str, each[0])) or "top") for each in found]


def complaint(path, value, monkeypatch):
    """What the reader says of the policy with every key, once `value` is at `path`."""
    monkeypatch.chdir(EVERY_KEY.parent)
    table = policy = tomllib.loads(EVERY_KEY.read_text())
    policy["bots"]["list"] = [{"file": "/dev/null", "points": 1}]
    for key in path[:-1]:
        table = table[key] if key == 0 else table.setdefault(key, {})
    table[path[-1]] = value
    try:
        Shield(**policy)
    except PolicyError as error:
        return str(error)


def offered(message):
    return set(re.search(r"use one of: (.*)\)", message)[1].split(", "))


def test_the_command_prints_it(weirlock):
    Draft7Validator.check_schema(SCHEMA)
    assert json.loads(weirlock("schema").stdout) == SCHEMA


@pytest.mark.parametrize(("path", "keys"), having("properties"))
def test_each_table_has_the_readers_keys(path, keys, monkeypatch):
    assert offered(complaint((*path, "zzzz"), 1, monkeypatch)) == keys.keys()


@pytest.mark.parametrize(("path", "words"), having("enum"))
def test_each_choice_has_the_readers_words(path, words, monkeypatch):
    assert offered(complaint(path, "zzzz", monkeypatch)) == set(words)


@pytest.mark.parametrize(("path", "most"), having("maximum"))
def test_each_number_has_the_readers_bound(path, most, monkeypatch):
    assert f" to {most}, not" in complaint(path, most + 1, monkeypatch)


def test_real_policies_are_valid_and_a_typo_is_not(weirlock, tmp_path):
    weirlock("init")
    template = re.sub(r"^#(?=\S)", "", (tmp_path / "weirlock.toml").read_text(), flags=re.M)
    files = [*ROOT.glob("tests/formats/*/*.toml"), ROOT / "examples/weirlock.toml"]
    manual = [policy for page in examples("toml").values() for policy in page]
    validator = Draft7Validator(SCHEMA)
    for text in (template, *manual, *(file.read_text() for file in files)):
        validator.validate(tomllib.loads(text))
    assert not validator.is_valid({"rule": [{"limt": "1/day"}]})


def test_bash_completes_a_command_and_a_flag(weirlock):
    script = weirlock("completions", "bash").stdout
    for words, expected in (("unba", "unban"), ("serve --upstream-t", "--upstream-timeout")):
        *before, last = ["weirlock", *words.split()]
        ask = f"COMP_WORDS=(weirlock {words}); COMP_CWORD={len(before)}\n"
        ask += f'_weirlock weirlock {last} {before[-1]}; echo "${{COMPREPLY[@]}}"'
        done = subprocess.run([program("bash")], input=script + ask, capture_output=True, text=True)
        assert done.stdout.split() == [expected], done.stderr
