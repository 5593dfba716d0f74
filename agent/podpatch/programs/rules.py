"""The kinds of row that profiles are written in."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from podpatch.programs.profile import FlagFinding, FlagSet
from podpatch.programs.values import parse_boolean, parse_integer

# Given a flag's items before and after, how a message describes the change, or "" if it is not this kind of change.
ChangeTest = Callable[[Sequence[str], Sequence[str]], str]


@dataclass(frozen=True)
class Harm:
    """A change that the program accepts, but that weakens or breaks the cluster. Of a flag's rows, the first counts."""

    flag: str
    change: ChangeTest
    consequence: str
    default: str = ""  # the value where the flag is absent
    unless: str = ""  # a flag that takes over this one's job

    def __call__(self, before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
        old, new = (it.items(self.flag) or [*filter(None, [self.default])] for it in (before, after))
        if old != new and not after.value(self.unless) and (change := self.change(old, new)):
            where = "" if after.complete or self.flag not in before.flags else "on kubeadm's manifest, "
            yield FlagFinding((self.flag,), f"{where}this {change} '{self.flag}'", self.consequence, error=False)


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
    return lambda old, new: f"takes {lost} out of" if (lost := _only_in(old, new, pattern)) else ""


def gains(pattern: str = ".+") -> ChangeTest:
    return lambda old, new: f"adds {added} to" if (added := _only_in(new, old, pattern)) else ""


def _only_in(these: Sequence[str], those: Sequence[str], pattern: str) -> str:
    others = set(those)
    return ", ".join(repr(item) for item in these if item not in others and re.fullmatch(pattern, item))


def below(limit: int) -> ChangeTest:
    """For a number where 0 means the default."""
    return lambda old, new: "sets a very low" if any(0 < (parse_integer(it) or 0) < limit for it in new) else ""


@dataclass(frozen=True)
class Between:
    flag: str
    low: int
    high: int = 2**63 - 1

    def __call__(self, given: FlagSet) -> Iterator[FlagFinding]:
        if (number := parse_integer(given.value(self.flag))) is not None and not self.low <= number <= self.high:
            end = "up" if self.high == 2**63 - 1 else f"to {self.high}"
            yield given.invalid(self.flag, f"It takes a number from {self.low} {end}.")


@dataclass(frozen=True)
class Excludes:
    flag: str
    others: str  # a pattern

    def __call__(self, given: FlagSet) -> Iterator[FlagFinding]:
        for other in given.flags if given.value(self.flag) else ():
            if re.fullmatch(self.others, other) and given.value(other):
                cause = f"{given.program} refuses '{self.flag}' together with '{other}'"
                yield FlagFinding((self.flag, other), cause, "Remove one of them, by setting it to null.")


@dataclass(frozen=True)
class Required:
    flag: str
    when: str = ""  # only if this flag is set
    unless: str = ""

    def __call__(self, given: FlagSet) -> Iterator[FlagFinding]:
        applies = given.complete and (not self.when or given.value(self.when)) and not given.value(self.unless)
        if applies and not given.value(self.flag):
            cause = f"{given.program} does not start without '{self.flag}'" + (
                self.when and f" if it has '{self.when}'"
            )
            yield FlagFinding((self.flag, self.when, self.unless), cause, "Set it, or keep the manifest's.")
