"""Building blocks for profiles: tests of how a flag changes, for Risk, and common validation rules."""

import re
from collections.abc import Callable, Iterator, Sequence

from podpatch.programs.hints import same_name_hint
from podpatch.programs.profile import ChangeTest, FlagFinding, FlagSet, Rule
from podpatch.programs.values import parse_boolean, parse_integer
from podpatch.programs.variables import references


def removed(old: Sequence[str], new: Sequence[str]) -> str:
    return "" if new else "removes the flag"


def newly_set(old: Sequence[str], new: Sequence[str]) -> str:
    return "" if old else "sets"


def changed(old: Sequence[str], new: Sequence[str]) -> str:
    return "changes"


def turned_on(old: Sequence[str], new: Sequence[str]) -> str:
    return "turns on" if _is_on(new) and not _is_on(old) else ""


def turned_off(old: Sequence[str], new: Sequence[str]) -> str:
    return "turns off" if _is_on(old) and all(parse_boolean(value) is False for value in new) else ""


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
    return lambda old, new: "sets a very low" if any(0 < (parse_integer(value) or 0) < limit for value in new) else ""


def between(flag: str, low: int, high: int) -> Rule:
    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        if (number := parse_integer(given.value(flag))) is not None and not low <= number <= high:
            yield given.invalid(flag, f"It takes a number from {low} to {high}.")

    return rule


def excludes(flag: str, pattern: str) -> Rule:
    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        if not given.value(flag):
            return
        for other in given.flags:
            if re.fullmatch(pattern, other) and given.value(other):
                cause = f"{given.program} refuses '{flag}' together with '{other}'"
                fix = "Remove one of them, by setting it to null."
                yield FlagFinding((flag, other), cause, fix, error=not given.newer)

    return rule


def required(flag: str, *, when: str = "", unless: str = "") -> Rule:
    """The program needs the flag: only if the flag `when` is set, and not if the flag `unless` is."""

    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        is_needed = (not when or given.value(when)) and not given.value(unless)
        if given.complete and is_needed and not given.value(flag):
            cause = f"{given.program} does not start without '{flag}'" + (when and f" if it has '{when}'")
            yield FlagFinding((flag, when, unless), cause, "Set it, or keep the manifest's.", error=not given.newer)

    return rule


def companion(flag: str, needs: tuple[str, ...], otherwise: str, *, holding: str = ".+", error: bool = False) -> Rule:
    """A flag that does nothing, or harm, without one of the flags `needs`, if it has an item that matches `holding`."""

    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        items = [item for item in given.items(flag) if re.fullmatch(holding, item)]
        if items and not any(given.value(name) for name in needs):
            wanted = " or ".join(map(repr, needs))
            cause = f"with {flag} {items[0]} and no {wanted}, {otherwise}"
            fix = f"Set {wanted} too" + ("." if given.complete else ", unless the manifest has it.")
            is_certain = error and given.complete and not given.newer
            yield FlagFinding((flag, *needs), cause, fix, error=is_certain, lacks=needs)

    return rule


def takes(flag: str, is_valid: Callable[[str], object], description: str) -> Rule:
    """A type that the flag table does not know."""

    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        value = given.value(flag)
        if value and not references(value) and not is_valid(value):
            yield given.invalid(flag, f"It takes {description}.")

    return rule


def one_of(flag: str, *choices: str) -> Rule:
    """Choices that the flag table does not know."""

    def rule(given: FlagSet) -> Iterator[FlagFinding]:
        value = given.value(flag)
        if value and not references(value) and value not in choices:
            fix = same_name_hint(value, choices) or f"It takes {', '.join(choices)}."
            yield given.invalid(flag, fix)._replace(error=not given.newer)

    return rule
