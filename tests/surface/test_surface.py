"""The public surface is what the snapshots say, so that a break can't pass unseen.

After an addition, `UPDATE_SNAPSHOTS=1 pytest tests/surface` rewrites them.
"""

import dataclasses
import inspect
import os
import re
import subprocess
from pathlib import Path

from rigs.manual import ROOT

import weirlock as package
from weirlock import Shield, otel, prometheus, testing
from weirlock._asgi.limit import RuleOptions


def assert_is_snapshot(name, lines):
    path, text = Path(__file__).with_name(name), "\n".join(lines).strip() + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert text == path.read_text()


def signature(function):
    """Without annotations, which each Python prints in its own way."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{bare}{' async' * inspect.iscoroutinefunction(function)}"


def members(kind):
    own = vars(kind).keys() | inspect.get_annotations(kind).keys()
    for name in sorted(name for name in own if not name.startswith("_")):
        member = getattr(kind, name, None)
        yield f"    {name}{signature(member) if callable(member) else ''}"


def describe(module):
    yield f"# {module.__name__}"
    for name in module.__all__:
        if inspect.isclass(thing := getattr(module, name)):
            notes = [base.__name__ for base in thing.__bases__ if base is not object]
            notes += ["dataclass"] * dataclasses.is_dataclass(thing)
            yield f"class {name}({', '.join(notes)})"
            if name in ("BadCredential", "Caller", "Shield"):
                yield f"    {signature(thing)}"
            yield from members(thing)
        else:
            yield f"{name}{signature(inspect.unwrap(thing))}"


def test_python():
    options = f"# The options of a limit\n{', '.join(RuleOptions.__annotations__)}"
    described = [line for each in (package, testing, otel, prometheus) for line in describe(each)]
    assert_is_snapshot("python.txt", [*described, options])


def test_nothing_else_in_the_package_looks_public():
    names = {name for name in dir(package) if name[0].isalpha()}
    assert names == {*package.__all__, "otel", "prometheus", "testing"}


def test_the_commands_help(weirlock):
    top = weirlock("--help").stdout
    commands = re.findall(r"^  (?!help)([a-z]+) ", top, re.M)
    assert_is_snapshot("help.txt", [top, *(weirlock(name, "--help").stdout for name in commands)])


def test_metrics():
    assert_is_snapshot("metrics.txt", Shield(store="memory://").metrics().splitlines())


def cargo(*arguments, **variables):
    options = {"cwd": ROOT, "env": {**os.environ, **variables}, "text": True, "check": True}
    return subprocess.run(["cargo", *arguments], stdout=subprocess.PIPE, **options).stdout


def test_rust():
    # With these packages, the dependencies have the features that the lints have checked already.
    documents = ["--no-deps", "--lib", "--workspace"]
    cargo(
        "doc",
        "-q",
        "--locked",
        "--profile=quick",
        *documents,
        RUSTDOC=str(ROOT / "scripts/rustdoc-json"),
    )
    lister = ["run", "-q", "--locked", "-p", "weirlock-surface"]
    own = cargo(*lister, "target/doc/weirlock.json").splitlines()
    # Of the core crate, only the types that `weirlock` exports again are public.
    exported = "|".join(line.split("::")[-1] for line in own if line.startswith("pub use "))
    path = r"weirlock_core(?:::[a-z_]+)*::"
    owner = re.compile(rf"(?:.*? for |(?:#\S+ )?pub (?:\w+ )?|impl ){path}(?:{exported})\b")
    of_core = filter(owner.match, cargo(*lister, "target/doc/weirlock_core.json").splitlines())
    lines = {re.sub(path, "weirlock::", line) for line in (*own, *of_core)}
    assert_is_snapshot("rust.txt", sorted(lines))
