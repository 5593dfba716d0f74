"""`$(VAR)` and `$$`, which the kubelet expands in a command before any shell or program sees it.

The same argument is spelt in three ways:

    manifest form   `$$` is one dollar, and `$(VAR)` is a reference if the container has that variable
    expanded form   what the kubelet passes on. Only the node knows a variable's value, so NUL VAR NUL stands in for it
    patch form      `$(VAR)` is a reference, `$$(VAR)` is the literal text `$(VAR)`, and any other dollar is literal
"""

import re
from collections.abc import Collection

NUL = "\0"  # no argument of a real program can hold it
_NAME = r"[-._a-zA-Z][-._a-zA-Z0-9]*"
REFERENCE = re.compile(rf"{NUL}({_NAME}){NUL}")
_PATCH_REFERENCE = re.compile(rf"(?<!\$)(\$+)\(({_NAME})\)")
_EXPANDED_DOLLARS = re.compile(rf"(?<!\$)\$+(?=\({_NAME}\)|{NUL})")


def expand(manifest_form: str, variables: Collection[str]) -> tuple[str, list[int]]:
    """The expanded form, and the offset in the manifest form of each of its characters and of its end."""
    expanded: list[str] = []
    offsets: list[int] = []
    at = 0
    last_bracket = manifest_form.rfind(")")
    while at < len(manifest_form):
        if manifest_form.startswith("$$", at):
            end, text = at + 2, "$"
        elif manifest_form.startswith("$(", at) and at < last_bracket:
            # The kubelet leaves an unknown reference as it is, even a `$$` between its brackets.
            end = manifest_form.index(")", at) + 1
            name = manifest_form[at + 2 : end - 1]
            text = f"{NUL}{name}{NUL}" if name in variables and re.fullmatch(_NAME, name) else manifest_form[at:end]
        else:
            end = dollar if (dollar := manifest_form.find("$", at + 1)) >= 0 else len(manifest_form)
            text = manifest_form[at:end]
        expanded.append(text)
        offsets.extend(range(at, at + len(text)))
        at = end
    return "".join(expanded), [*offsets, len(manifest_form)]


def to_manifest_form(expanded: str) -> str:
    """Doubles only the dollars that need it, such as one before a non-ASCII letter, or the kubelet garbles it."""
    doubled = re.sub(rf"\$\$+|\$(?=[({NUL}]|[^\x00-\x7f])", lambda dollars: dollars[0] * 2, expanded)
    return REFERENCE.sub(r"$(\1)", doubled)


def to_patch_form(expanded: str) -> str:
    pieces = REFERENCE.split(expanded)  # text, name, text, ...
    for index, piece in enumerate(pieces):
        ending = NUL if index < len(pieces) - 1 else ""
        doubled = _EXPANDED_DOLLARS.sub(lambda dollars: dollars[0] * 2, piece + ending).removesuffix(ending)
        pieces[index] = f"$({piece})" if index % 2 else doubled
    return "".join(pieces)


def from_patch_form(patch_form: str) -> str:
    def expanded(found: re.Match[str]) -> str:
        pairs, odd = divmod(len(found[1]), 2)
        return "$" * pairs + (f"{NUL}{found[2]}{NUL}" if odd else f"({found[2]})")

    return _PATCH_REFERENCE.sub(expanded, patch_form)


def references(patch_form: str) -> list[str]:
    """The variables that a patch's value leaves for the kubelet to expand."""
    return [name for dollars, name in _PATCH_REFERENCE.findall(patch_form) if len(dollars) % 2]
