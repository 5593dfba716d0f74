"""`$(VAR)` and `$$`, which the kubelet expands in a command before any shell or program sees it.

One text has three forms:

    written   in the manifest: `$$` is one dollar, and `$(VAR)` a reference if the container has that variable
    passed    what the kubelet hands on, with each reference as MARK VAR MARK, since only the node knows its value
    typed     in a patch: `$(VAR)` is a reference, `$$(VAR)` the literal text `$(VAR)`, and any other dollar is literal
"""

import re
from collections.abc import Container

MARK = "\0"  # no argument of a real program can hold it
_NAME = r"[-._a-zA-Z][-._a-zA-Z0-9]*"
REFERENCE = re.compile(rf"{MARK}({_NAME}){MARK}")
_TYPED_REFERENCE = re.compile(rf"(?<!\$)(\$+)\(({_NAME})\)")
_PASSED_DOLLARS = re.compile(rf"(?<!\$)\$+(?=\({_NAME}\)|{MARK})")


def expand(written: str, variables: Container[str]) -> tuple[str, list[int]]:
    """The passed form, and for each of its characters and for its end the offset in the written form."""
    passed: list[str] = []
    offsets: list[int] = []
    at = 0
    last_bracket = written.rfind(")")
    while at < len(written):
        if written.startswith("$$", at):
            end, text = at + 2, "$"
        elif written.startswith("$(", at) and at < last_bracket:
            # The kubelet passes on whole what it can't look up, so a `$$` between the brackets stays two.
            end = written.index(")", at) + 1
            name = written[at + 2 : end - 1]
            text = f"{MARK}{name}{MARK}" if name in variables and re.fullmatch(_NAME, name) else written[at:end]
        else:
            end = dollar if (dollar := written.find("$", at + 1)) >= 0 else len(written)
            text = written[at:end]
        passed.append(text)
        offsets.extend(range(at, at + len(text)))
        at = end
    return "".join(passed), [*offsets, len(written)]


def to_written(passed: str) -> str:
    """Doubles only the dollars that need it. One before a non-ASCII letter does, or the kubelet splits the letter."""
    doubled = re.sub(rf"\$\$+|\$(?=[({MARK}]|[^\x00-\x7f])", lambda dollars: dollars[0] * 2, passed)
    return REFERENCE.sub(r"$(\1)", doubled)


def to_typed(passed: str) -> str:
    pieces = REFERENCE.split(passed)  # text, name, text, ...
    for index, piece in enumerate(pieces):
        ending = MARK if index < len(pieces) - 1 else ""
        doubled = _PASSED_DOLLARS.sub(lambda dollars: dollars[0] * 2, piece + ending).removesuffix(ending)
        pieces[index] = f"$({piece})" if index % 2 else doubled
    return "".join(pieces)


def from_typed(typed: str) -> str:
    def passed(found: re.Match[str]) -> str:
        pairs, odd = divmod(len(found[1]), 2)
        return "$" * pairs + (f"{MARK}{found[2]}{MARK}" if odd else f"({found[2]})")

    return _TYPED_REFERENCE.sub(passed, typed)


def references(typed: str) -> list[str]:
    """The variables that a patch's value leaves for the kubelet to expand."""
    return [name for dollars, name in _TYPED_REFERENCE.findall(typed) if len(dollars) % 2]
