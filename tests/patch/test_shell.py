"""A real /bin/sh shows what a program gets."""

import random
import re
import subprocess

import pytest

from podpatch.errors import Refusal
from podpatch.patch.flags import edit_flags, read_flags
from podpatch.programs.command.shell import simple_commands

ENV = {"NODE": "node 1;$x"}
PIECES = [
    *"'\"`\\$;&|<>(){}*?~#!= \t\n\r-é\U0001f600a2",
    "$$",
    "$(",
    "${X}",
    "$(echo no)",
    "\\\n",
    "$(NODE)",
    "$'",
    " --b",
]
PRINT = "app() { printf '%s\\0' \"$@\"; }\n"


def as_the_kubelet_expands(text):
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda it: "$" if it[1] is None else ENV.get(it[1], it[0]), text)


def container_of(command):
    return {"name": "app", "command": command, "env": [{"name": name, "value": value} for name, value in ENV.items()]}


def values(seed, count):
    chance = random.Random(seed)
    texts = ("".join(chance.choices(PIECES, k=chance.randrange(9))) for _ in range(count))
    return [text for text in texts if not re.search(r"\$\$\(NODE\)|\$\((?!NODE\))[-\w]+\)", text)]


def received(container):
    """The flags that the program gets."""
    words = [as_the_kubelet_expands(word) for word in container["command"]]
    if words[0] == "/bin/sh":
        words = ["app", *subprocess.check_output(words, cwd="/").decode().split("\0")[:-1]]
    rest = iter(words[1:])
    return dict(word[2:].split("=", 1) if "=" in word else (word[2:], next(rest)) for word in rest)


@pytest.mark.parametrize(
    "line",
    ["app --a=1 2>&1", 'app --a="1"', "app '--a=1' | cat", 'app "--a=1"', "app \\\n  --a x\n", 'app --a "x"', None],
)
@pytest.mark.parametrize("seed", range(4))
def test_the_program_gets_exactly_the_typed_values(line, seed):
    first, *others = values(f"{line}{seed}", 40)
    flags = {"a": first} | {f"new{index}": value for index, value in enumerate(others)}
    edited = edit_flags(container_of(["/bin/sh", "-c", PRINT + line] if line else ["app", "--a=1"]), flags, {})
    assert received(edited) == {name: value.replace("$(NODE)", ENV["NODE"]) for name, value in flags.items()}
    assert read_flags(edited) == {name: [value] for name, value in flags.items()}
    assert edit_flags(edited, flags, {}) == edited


@pytest.mark.parametrize("seed", range(10))
def test_a_providers_quoting_reads_as_the_shell_reads_it(seed):
    chance = random.Random(seed)
    pieces = [
        "a",
        "é",
        "=",
        "#",
        "*",
        "''",
        '""',
        "' \"\\'",
        "'\n$x'",
        '"\\"\'"',
        '"\\a\\$\\\\"',
        "\\ ",
        "\\;",
        "\\\n",
        '"\\\n"',
    ]
    gaps = [" ", "\t", " \\\n  ", " 2>&1 ", " </dev/null "]
    words = (f"{chance.choice(gaps)}--f{index}={''.join(chance.choices(pieces, k=4))}" for index in range(20))
    container = container_of(["/bin/sh", "-c", PRINT + "app" + "".join(words) + " # --no=1"])
    assert read_flags(container) == {name: [value] for name, value in received(container).items()}


def test_a_plain_exec_reads_the_same_as_through_the_parser():
    chance = random.Random(1)
    words = ["app", "--a=1,b:/c", "2", "A=b", "-", "if", "done", "=", "/x/y.z", ":", "exec"]
    redirections = ["1>>/var/log/x.log", "> x", "2>&1", ">&2", "2>x"]
    for _ in range(300):
        line = " ".join(["exec", *chance.choices(words, k=3), *chance.choices(redirections, k=chance.randrange(3))])
        assert simple_commands(line) == simple_commands(line + "\n"), line


def test_a_doubled_dollar_keeps_a_reference_as_text():
    edited = edit_flags(container_of(["/bin/sh", "-c", PRINT + "app"]), {"a": "$$(NODE) $$$(NODE) $$(ABSENT)"}, {})
    assert received(edited) == {"a": f"$(NODE) ${ENV['NODE']} $(ABSENT)"}


def test_any_script_gives_an_edit_or_a_refusal():
    chance = random.Random(1)
    pieces = [*PIECES, " app", " exec", " --a=1", " --a", " -- ", " 2>&1", "<<E\n", "\nE\n", " if ", "; fi", ' "$@"']
    edits = 0
    for _ in range(800):
        container = container_of(["sh", "-c", "app " + "".join(chance.choices(pieces, k=chance.randrange(8)))])
        try:
            edited = edit_flags(container, {"a": "x y", "b": None}, {})
        except Refusal:
            continue
        edits += 1
        assert read_flags(edited)["a"] == ["x y"]
    assert edits > 200
