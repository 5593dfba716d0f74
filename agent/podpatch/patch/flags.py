"""Reads and edits a container's flags by name, touching no other word.

The new values are computed first. After the edit, the command is parsed again and compared with them, so a wrong edit
is refused and never reaches a manifest.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podpatch.errors import Refusal, did_you_mean
from podpatch.patch.spelling import ShellText, same_values, value_of, word_edits
from podpatch.programs.command.invocation import Invocation, flag_name, invocation_of
from podpatch.programs.command.words import COMMAND_FIELDS, ContainerDict, argv_of, env_of, with_word_edits
from podpatch.programs.flag_table import NO_TABLE, ONE_ITEM_EACH, FlagTable, nearest_table
from podpatch.programs.images import image_version
from podpatch.programs.profiles import executable_of
from podpatch.programs.variables import NUL, references

# Text sets a flag, a tuple repeats it with each value, a mapping edits the keys of a k=v,k=v flag, and None removes it.
FlagValue = str | tuple[str, ...] | Mapping[str, str | None] | None

_FLAG_IN_TEXT = r"""(?:^|(?<=[\s"'(])|(?<=:[-+]))--?([A-Za-z][\w./-]*)(?=[\s"'=)}]|$)"""
_ASSIGNED = r"""(?:^|[\s;])\w+\+?=("[^"]*"|'[^']*'|\([^)]*\)|\S*)"""  # what a script puts in variables


class FlagItems(NamedTuple):
    """The items to add to and remove from a flag that takes a comma-separated list."""

    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()


def read_flags(container: ContainerDict, program: str | None = None) -> dict[str, list[str]]:
    """Each flag's values in order, as a patch would write them. A flag with no value reads as true."""
    return _values(invocation_of(container, program))


def edit_flags(
    container: ContainerDict, flags: Mapping[str, FlagValue], items: Mapping[str, FlagItems], program: str | None = None
) -> dict[str, Any]:
    """A copy of the container with these changes."""
    if not flags and not items:
        return dict(container)
    invocation = invocation_of(container, program)
    before = _values(invocation)
    # One entry for each occurrence of the flag, None to remove it; further entries are new.
    occurrences: dict[str, Sequence[str | None]] = {}
    edits_items = bool(items) or any(isinstance(change, Mapping) for change in flags.values())
    table = _table_for(container) if edits_items else NO_TABLE
    uneditable, env = _uneditable_flags(container, invocation), env_of(container)
    unquotable = _variables_with_quotes(env) if any(word.span for word in invocation.words) else set()
    for key, change in (*flags.items(), *items.items()):
        check_flag(key, change)
        name = flag_name(key)
        current = occurrences.get(name, before.get(name, []))
        occurrences[name] = new_values(name, current, change, table)
        for begins_item, refusal in uneditable.get(name, ()):
            if not (begins_item and same_values(occurrences[name], before.get(name, []))):
                raise refusal
        kept = set(current)
        for value in occurrences[name]:
            if value is not None and value not in kept:
                _check_references(name, value, env, unquotable)

    edited = with_word_edits(container, word_edits(invocation, occurrences))
    wanted = before | {name: [value for value in values if value is not None] for name, values in occurrences.items()}
    _check_result(edited, program, invocation, wanted)
    return edited


def words_around_flags(container: ContainerDict, program: str | None) -> list[str]:
    """All of command and args except the flags. A placeholder flag keeps the command from becoming empty."""
    flags = read_flags(container, program)
    bare = edit_flags(container, {**dict.fromkeys(flags), "podpatch-placeholder": "x"}, {}, program)
    words = " ".join(str(word) for key in COMMAND_FIELDS for word in bare.get(key) or ()).split()
    return [word for word in words if "podpatch-placeholder" not in word and word != "\\"]


def check_flag(key: str, change: FlagValue | FlagItems) -> None:
    """Refuses what can't be a flag or its value in any container."""
    name = flag_name(key)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9./-]*", name):
        raise Refusal(f"{key!r} is not a flag's name", "Write the name alone, and its value after the colon.")
    if isinstance(change, FlagItems):
        texts = parts = [*change.add, *change.remove]
        if both := sorted(set(change.add) & set(change.remove)):
            raise Refusal(f"{both[0]!r} is both added to and removed from flag '{name}'", "Keep one of the two.")
        if not all(item.strip() for item in parts):
            raise Refusal(f"an item of flag '{name}' is empty", "Remove it.")
    elif isinstance(change, Mapping):
        texts = parts = [*change, *(value for value in change.values() if value is not None)]
        if wrong := [part for part in change if "=" in part or not part.strip()]:
            raise Refusal(f"{wrong[0]!r} can't be a key of flag '{name}'", "Write each as `key: value`.")
    else:
        texts, parts = [change] if isinstance(change, str) else list(change or ()), []
    if joined := [part for part in parts if "," in part]:
        raise Refusal(
            f"{joined[0]!r} holds a comma, which is what separates the items of flag '{name}'",
            "List the items one by one, or give the flag's whole value as text.",
        )
    if any(NUL in text for text in texts):
        raise Refusal(f"the value of flag '{name}' holds a NUL character, which no program can be given", "Remove it.")


def _values(invocation: Invocation) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for flag in invocation.flags:
        values.setdefault(flag.name, []).append(value_of(flag))
    return values


def _table_for(container: ContainerDict) -> FlagTable:
    return nearest_table(executable_of(container) or "", image_version(str(container.get("image"))))


def new_values(
    name: str, current: Sequence[str | None], change: FlagValue | FlagItems, table: FlagTable
) -> Sequence[str | None]:
    """A flag's value for each occurrence after the change, None where one is removed."""
    if not isinstance(change, FlagItems | Mapping):
        values = [change] if isinstance(change, str) else list(change or ())
        return [*values, *[None] * (len(current) - len(values))]
    kind, default = table.types.get(name), table.defaults.get(name)
    # Giving a list flag replaces its default, so a change of items starts from that, unless it adds all of it anyway.
    if isinstance(change, FlagItems) and kind == "strings" and default and not current:
        added = {item.lower() for item in change.add}
        if not added.issuperset(default.lower().split(",")):
            [value] = _with_items(name, [default], change, split=True)
            return [] if value == default else [value or ""]
    return _with_items(name, current, change, split=kind not in ONE_ITEM_EACH)


def _with_items(
    name: str, current: Sequence[str | None], change: FlagItems | Mapping[str, str | None], *, split: bool
) -> list[str | None]:
    """The values of a list flag, which may be repeated. An occurrence that loses its last item is removed."""
    wanted: dict[str, str | None]
    if isinstance(change, FlagItems):
        wanted = {item.strip(): item for item in change.add} | {item.strip(): None for item in change.remove}
    else:
        wanted = {key.strip(): None if value is None else f"{key}={value}" for key, value in change.items()}

    def key_of(item: str) -> str:
        return (item if isinstance(change, FlagItems) else item.partition("=")[0]).strip()

    def items_of(value: str | None) -> list[str]:
        if not value:
            return []
        return value.split(",") if split else [value]

    def edited(items: list[str]) -> list[str]:
        replaced = (wanted.get(key_of(item), item) for item in items)
        return [item for item in replaced if item is not None]

    old = [items_of(value) for value in current]
    keys = {key_of(item) for items in old for item in items}
    variable_may_hold_item = None in wanted.values() and any(references(key) for key in keys - wanted.keys())
    if variable_may_hold_item or any(isinstance(value, ShellText) for value in current):
        raise Refusal(
            f"the items of flag '{name}' come from a variable or a command, and are not known until the container runs",
            "Give the flag's whole value as text.",
        )
    new = [edited(items) for items in old]
    added = [item for key, item in wanted.items() if item is not None and key not in keys]
    if not split:
        new += ([item] for item in added)
    elif added:
        last = new.pop() if new else []
        new.append([*filter(None, last), *added])
    values: list[str | None] = []
    for index, items in enumerate(new):
        is_unchanged = index < len(old) and old[index] == items
        values.append(current[index] if is_unchanged else ",".join(items) or None)
    return values


def _uneditable_flags(container: ContainerDict, invocation: Invocation) -> dict[str, list[tuple[bool, Refusal]]]:
    """Flags that can't be edited, because they share a list item with other words or may come from a variable.

    Each has its error, and whether it begins that list item. If so, a patch may still repeat its present value.
    """
    uneditable: dict[str, list[tuple[bool, Refusal]]] = {}
    for word in invocation.words:
        if not word.span and re.match(r"-[^=\s]+\s|-.*\s--?[a-zA-Z]", word.text, re.DOTALL):
            for name in map(flag_name, re.findall(_FLAG_IN_TEXT, word.text)):
                cause = f"flag '{name}' shares one list item with other words, so it is not a flag of its own"
                refusal = Refusal(
                    f"{cause}: {word.source[:200]!r}", "Give each flag its own item, with merge or jsonPatch."
                )
                uneditable.setdefault(name, []).append((flag_name(word.text.partition("=")[0]) == name, refusal))
    for text in _indirect_texts(container, invocation):
        for name in map(flag_name, re.findall(_FLAG_IN_TEXT, text)):
            cause = f"flag '{name}' reaches the program through a variable or a command's output"
            refusal = Refusal(cause, "Change it where it is set, with merge or jsonPatch.")
            uneditable.setdefault(name, []).append((False, refusal))
    return uneditable


def _indirect_texts(container: ContainerDict, invocation: Invocation) -> list[str]:
    """The texts that a shell or the kubelet may substitute into the command, such as the values of variables."""
    unknown = [word for word in invocation.positional if word.is_dynamic or word.text.startswith(NUL)]
    if not unknown:
        return []
    texts = [*env_of(container).values(), *(word.source for word in unknown)]
    if in_script := next((word for word in unknown if word.span), None):
        items = argv_of(container)
        script = items[in_script.item]
        texts += re.findall(_ASSIGNED, script)
        if re.search(r"\$\{?[@*0-9]", script):  # the script's arguments, except those that can be edited in place
            editable = {word.item for word in invocation.words}
            texts += [items[at] for at in range(in_script.item, len(items)) if at not in editable]
            texts += re.findall(r"\bset +-- ((?:\\\n|[^;\n])*)", script)
    return texts


def _check_references(name: str, value: str, known: Mapping[str, str], unquotable: set[str]) -> None:
    for variable in references(value):
        if variable not in known:
            raise Refusal(
                f"flag '{name}' refers to $({variable}), which is not in the container's env",
                did_you_mean(variable, known) or f"Add it with `merge`, or write $$({variable}) for that very text.",
            )
        # The kubelet pastes the value into the script, between our single quotes.
        if variable in unquotable:
            raise Refusal(
                f"flag '{name}' refers to $({variable}), whose value holds a single quote that the shell would act on",
                "Type the value into the flag itself.",
            )


def _variables_with_quotes(known: Mapping[str, str]) -> set[str]:
    quoted: set[str] = set()
    for name, value in known.items():  # a variable may refer to those before it
        if "'" in value or quoted.intersection(references(value)):
            quoted.add(name)
    return quoted


def _check_result(
    edited: ContainerDict, program: str | None, old: Invocation, wanted: Mapping[str, Sequence[str]]
) -> None:
    if not argv_of(edited):
        raise Refusal(
            "with no flag left, the container would run its image's default arguments",
            "Keep a flag, or remove `args` with `merge`.",
        )
    new = invocation_of(edited, program)
    got = _values(new)
    wrong = [name for name in sorted({*wanted, *got}) if not same_values(got.get(name, []), wanted.get(name, []))]
    if wrong or _other_words(new) != _other_words(old):
        what = f"flag '{wrong[0]}'" if wrong else "the words around the flags"
        raise Refusal(
            f"this change of flags would alter the meaning of {what} in the container's command",
            "Replace the command as a whole, with merge or jsonPatch.",
        )


def _other_words(invocation: Invocation) -> list[str]:
    in_flags = {word for flag in invocation.flags for word in (flag.word, flag.last_word)}
    return [word.source for word in invocation.words if word not in in_flags]
