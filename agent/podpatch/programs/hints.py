"""Which known name a wrong one stands for.

Names that look alike are often different settings, as pod-eviction-timeout and node-eviction-rate are. A hint that
leads to another setting is worse than none, so only a slip of one letter or one word gets a hint.
"""

import re
from collections.abc import Collection, Sequence

# These say nothing about which setting is meant.
_FILLERS = ("experimental", "enable")


def same_name_hint(name: str, known: Collection[str]) -> str:
    """A hint at a known name that differs only in spelling. Empty if there is none."""
    words = _words(name)
    respelt = [other for other in known if "".join(_words(other)) == "".join(words)]
    return _hint(respelt or [other for other in known if _is_misspelling(words, _words(other))])


def fuller_name_hint(name: str, known: Collection[str]) -> str:
    """A hint at the known names that have all of this one's words and one more, as proxy-mode has for mode."""
    words = _words(name)
    return _hint([other for other in known if words in _without_each(_words(other))])


def _hint(names: Sequence[str]) -> str:
    return f"Did you mean {' or '.join(map(repr, sorted(names)))}?" if 1 <= len(names) <= 2 else ""


def _words(name: str) -> list[str]:
    """The words of iptables-sync-period, syncPeriod or RBAC, in lower case."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).lower()
    return [word for word in re.split(r"[-_. ]+", spaced) if word not in _FILLERS]


def _is_misspelling(words: list[str], others: list[str]) -> bool:
    """Whether the words are only in another order, or one letter is missing, added, wrong or out of place."""
    if sorted(words) == sorted(others):
        return True
    one, other = list("".join(words)), list("".join(others))
    if len(one) < 4 or abs(len(one) - len(other)) > 1 or _digits(one) != _digits(other):
        return False
    shortened = [other, *_without_each(other)]
    return any(letters in shortened for letters in (one, *_without_each(one)))


def _digits(letters: list[str]) -> list[str]:
    return [letter for letter in letters if letter.isdigit()]


def _without_each(parts: list[str]) -> list[list[str]]:
    return [parts[:index] + parts[index + 1 :] for index in range(len(parts))]
