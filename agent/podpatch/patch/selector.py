"""Label selectors as `kubectl -l` takes them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from podpatch.errors import Refusal

LABEL_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{LABEL_NAME}"
_INTEGER = r"[0-9]{1,18}"


class Requirement(NamedTuple):
    key: str
    operator: str  # in, notin, exists, absent, < or >
    values: frozenset[str] = frozenset()

    def holds(self, value: str | None) -> bool:
        """Whether a node meets it, given the node's value of the label, or None if it lacks the label."""
        if self.operator in ("in", "notin"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("exists", "absent"):
            return (value is not None) == (self.operator == "exists")
        if value is None or not re.fullmatch(_INTEGER, value):
            return False
        bound = int(min(self.values))
        return int(value) < bound if self.operator == "<" else int(value) > bound


class Selector(NamedTuple):
    text: str
    requirements: frozenset[Requirement]

    @property
    def names_one_node(self) -> bool:
        return any(
            (requirement.key, requirement.operator, len(requirement.values)) == ("kubernetes.io/hostname", "in", 1)
            for requirement in self.requirements
        )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels.get(requirement.key)) for requirement in self.requirements)


def parse_selector(text: str) -> Selector:
    terms = re.split(r",(?![^(),]*(?:,[^(),]*)*\))", text) if text.strip() else []  # not the commas inside ( )
    return Selector(text.strip(), frozenset(_requirement(term.strip()) for term in terms))


def can_all_hold(requirements: frozenset[Requirement]) -> bool:
    """Whether a node could have labels that meet them all."""
    for key in {requirement.key for requirement in requirements}:
        group = [requirement for requirement in requirements if requirement.key == key]
        named = {value for requirement in group for value in requirement.values}
        neighbours = {str(int(value) + by) for value in named if re.fullmatch(_INTEGER, value) for by in (-1, 1)}
        candidates = (None, "any other", *named, *neighbours)  # these stand for every value that the label could have
        if not any(all(requirement.holds(value) for requirement in group) for value in candidates):
            return False
    return True


def _requirement(term: str) -> Requirement:
    if match := re.fullmatch(rf"(!?)\s*({LABEL_KEY})", term):
        return Requirement(match[2], "absent" if match[1] else "exists")
    if match := re.fullmatch(rf"({LABEL_KEY})\s*(==?|!=)\s*({LABEL_NAME}|)", term):
        return Requirement(match[1], "notin" if match[2] == "!=" else "in", frozenset([match[3]]))
    if match := re.fullmatch(rf"({LABEL_KEY})\s*([<>])\s*({_INTEGER})", term):
        return Requirement(match[1], match[2], frozenset([match[3]]))
    if match := re.fullmatch(rf"({LABEL_KEY})\s+(in|notin)\s*\(([^()]*)\)", term):
        values = frozenset(value.strip() for value in match[3].split(","))
        if all(re.fullmatch(rf"{LABEL_NAME}|", value) for value in values):
            return Requirement(match[1], match[2], values)
    raise Refusal(
        f"{term!r} in 'nodes' is not a label selector",
        "Write it as for kubectl -l: pool=web, pool!=web, pool in (web, api), pool or !pool, with commas between.",
    )
