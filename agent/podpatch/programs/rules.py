"""Building blocks for profiles: tests of how a flag changes, for Risk, and common validation rules."""

import re
from collections.abc import Iterator, Sequence

from podpatch.programs.profile import ChangeTest, FlagFinding, FlagSet, Rule
from podpatch.programs.values import parse_boolean, parse_integer


def removed(old: Sequence[str], new: Sequence[str]) -> str:
    return "" if new else "removes the flag"


def changed(old: Sequence[str], new: Sequence[str]) -> str:
    return "changes"


def turned_on(old: Sequence[str], new: Sequence[str]) -> str:
    return "turns on" if _is_on(new) and not _is_on(old) else ""


def turned_off(old: Sequence[str], new: Sequence[str]) -> str:
    return "turns off" if _is_on(old) and all(parse_boolean(it) is False for it in new) else ""


def _is_on(values: Sequence[str]) -> bool:
    return any(map(parse_boolean, values))


def loses(pattern: str = ".+") -> ChangeTest:
    """Tests whether an item that matches the pattern is taken out of the flag's list."""
    return lambda old, new: f"takes {lost} out of" if (lost := _only_in(old, new, pattern)) else ""


def gains(pattern: str = ".+") -> ChangeTest:
    return lambda old, new: f"adds {added} to" if (added := _only_in(new, old, pattern)) else ""


def _only_in(these: Sequence[str], those: Sequence[str], pattern: str) -> str:
    others = set(those)
    return ", ".join(repr(item) for item in these if item not in others and re.fullmatch(pattern, item))


def below(limit: int) -> ChangeTest:
    """Tests whether the new value is below the limit. 0 passes, since it asks for the default."""
    return lambda old, new: "sets a very low" if any(0 < (parse_integer(it) or 0) < limit for it in new) else ""


def between(flag: str, low: int, high: int) -> Rule:
    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        if (number := parse_integer(given.value(flag))) is not None and not low <= number <= high:
            yield given.invalid(flag, f"It takes a number from {low} to {high}.")

    return rule


def excludes(flag: str, pattern: str) -> Rule:
    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        for other in given.flags if given.value(flag) else ():
            if re.fullmatch(pattern, other) and given.value(other):
                cause = f"{given.program} refuses '{flag}' together with '{other}'"
                fix = "Remove one of them, by setting it to null."
                yield FlagFinding((flag, other), cause, fix, error=not given.newer)

    return rule


def required(flag: str, *, when: str = "", unless: str = "") -> Rule:
    """The program needs the flag: only if the flag `when` is set, and not if the flag `unless` is."""

    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        if given.complete and (not when or given.value(when)) and not given.value(unless) and not given.value(flag):
            cause = f"{given.program} does not start without '{flag}'" + (when and f" if it has '{when}'")
            yield FlagFinding((flag, when, unless), cause, "Set it, or keep the manifest's.", error=not given.newer)

    return rule
