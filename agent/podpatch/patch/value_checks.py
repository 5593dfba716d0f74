"""Warnings about a flag's value that the program may well accept, but that is seldom what was meant."""

import re
from collections.abc import Iterator, Mapping

from podpatch.patch.flags import FlagItems, FlagValue
from podpatch.patch.model import Patch
from podpatch.programs.flag_table import nearest_table
from podpatch.programs.profile import Profile
from podpatch.programs.values import parse_ip, split_address

_SHELL_VARIABLE = r"\$\{([A-Za-z_]\w*)\}|\$([A-Z][A-Z0-9_]+)\b"
_INVISIBLE = r"[\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff]"
_CURLY_QUOTE_AT_AN_END = r"(^|[,=] ?)[\u2018\u2019\u201c-\u201e]"
_QUOTED_ITEMS = r"""(["'])[^"']*\1(, ?\1[^"']*\1)*"""
_SPACED_LIST = r"[^\s,\"']+(, ?[^\s,\"']+)+"
# The types of flag that keep the spaces around a list's items. None stands for a flag that podpatch does not know.
_KEEP_SPACES = ("string", "strings", None)


def value_warnings(patch: Patch, profile: Profile) -> Iterator[str]:
    types = nearest_table(profile.program, None).types if patch.flags or patch.items else {}
    for flag, change in (*patch.flags.items(), *patch.items.items()):
        texts = _new_texts(change)
        mistakes = [_stray_characters(text, types.get(flag)) for text in texts]
        if not patch.selector.names_one_node:
            mistakes += [_same_on_every_node(profile, flag, text) for text in texts]
        if mistake := next(filter(None, mistakes), None):
            cause, fix = mistake
            yield patch.warning(f"flag '{flag}' {cause}", fix, *patch.flag_path(flag))


def _new_texts(change: FlagValue | FlagItems) -> list[str]:
    if isinstance(change, FlagItems):
        return list(change.add)
    if isinstance(change, Mapping):
        return [text for pair in change.items() if pair[1] is not None for text in pair if text]
    return [change] if isinstance(change, str) else list(change or ())


def _stray_characters(text: str, kind: str | None) -> tuple[str, str] | None:
    if found := re.search(_SHELL_VARIABLE, text):
        fix = f"Only $({found[1] or found[2]}) is expanded, from the container's env."
        return f"gets the literal text {found[0]}", fix
    if text.endswith("\n"):
        return "ends in a line break, which > and | leave there", "Write >- or |- instead."
    if found := re.search(_INVISIBLE, text):
        return f"has the invisible character U+{ord(found[0]):04X} in its value", "Remove it."
    if re.search(_CURLY_QUOTE_AT_AN_END, text):
        return "has curly quotes, which are part of the value", "Remove them, or type straight ones."
    is_csv = kind == "strings" and text.startswith('"')  # there the program takes the quotes off
    if re.fullmatch(_QUOTED_ITEMS, text) and not is_csv:
        return "has quotes that are part of the value", "Remove the inner quotes: podpatch quotes for a shell itself."
    if kind in _KEEP_SPACES and ", " in text and re.fullmatch(_SPACED_LIST, text):
        return "has a space after a comma, which becomes part of the next item", "Remove the space."
    return None


def _same_on_every_node(profile: Profile, flag: str, text: str) -> tuple[str, str] | None:
    if flag in profile.node_name_flags and text and "$" not in text:
        what, variable, field = f"name {text!r}", "NODE_NAME", "spec.nodeName"
    elif flag in profile.node_address_flags and (address := _address_of_one_node(text)):
        what, variable, field = f"address {address}", "HOST_IP", "status.hostIP"
    else:
        return None
    fix = f"Use $({variable}), from {field} in the container's env, or select one node by kubernetes.io/hostname."
    return f"gives every node that takes this patch the {what}", fix


def _address_of_one_node(text: str) -> str:
    for item in text.split(","):
        address = parse_ip(split_address(item.strip().rpartition("://")[2])[0])
        if address and not (address.is_loopback or address.is_unspecified or address.is_link_local):
            return str(address)
    return ""
