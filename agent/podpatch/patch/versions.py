"""Version ranges, as in >=1.30,<1.36. Only as many numbers as a bound has are compared: <=1.35 includes 1.35.9."""

import re
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple

from podpatch.errors import Refusal

Version = tuple[int, ...]

_COMPARE = {">=": ge, "<=": le, ">": gt, "<": lt, "==": eq, "!=": ne}


class VersionRange(NamedTuple):
    bounds: tuple[tuple[str, Version], ...]

    def __str__(self) -> str:
        return ",".join(sign + dotted(bound) for sign, bound in self.bounds)

    def holds(self, version: Version) -> bool:
        return all(_COMPARE[sign]((*version, 0, 0)[: len(bound)], bound) for sign, bound in self.bounds)

    def lowest(self) -> Version | None:
        """The first version in the range. None if it is empty."""
        edges = [(*bound[:-1], bound[-1] + step) for _, bound in self.bounds for step in (0, 1)]
        return min(filter(self.holds, [(0,), *edges]), default=None)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def parse_range(text: str) -> VersionRange:
    bounds = []
    for term in re.split(r",|(?<=[0-9])\s+(?=[<>=!])", text):
        match = re.fullmatch(r"(>=|<=|==?|!=|<|>|)\s*v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})", term.strip())
        if not match:
            raise Refusal(
                f"{term.strip()!r} in 'versions' is not a version with a comparison",
                'Write a range such as ">=1.30,<1.36", or one version such as "1.34".',
            )
        bounds.append((match[1] if match[1] in _COMPARE else "==", tuple(map(int, match[2].split(".")))))
    versions = VersionRange(tuple(sorted(bounds, key=lambda bound: bound[::-1])))
    if versions.lowest() is None:
        raise Refusal(f"no version is in the range '{versions}'", "A comma means 'and'. For 'or', write two patches.")
    return versions
