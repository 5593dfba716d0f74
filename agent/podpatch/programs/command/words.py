"""A container's command as words that can be edited: the items of command and args, or a shell script's words."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podpatch.errors import Refusal
from podpatch.programs.command.shell import simple_commands
from podpatch.programs.variables import NUL, expand, to_manifest_form

ContainerDict = Mapping[str, Any]  # a container as parsed from a manifest

COMMAND_FIELDS = ("command", "args")
PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh"}
_LONGEST_ARGUMENT = 128 * 1024 - 1  # in bytes: Linux starts no program with a longer one


class Span(NamedTuple):
    """A word's offsets in the script, as it is written in the manifest."""

    gap: int  # where the blanks before it start
    start: int
    end: int


class Word(NamedTuple):
    """A word in the shell's sense: a program's name, or one of its arguments."""

    text: str  # what the program gets, in the expanded form (programs/variables.py)
    source: str  # the same, with the shell's quotes still on
    item: int  # the index in command + args of the item that holds it
    span: Span | None = None  # None: the word is the whole item
    is_dynamic: bool = False  # the shell works out its value at run time, as for $HOST or $(hostname)

    @property
    def base_name(self) -> str:
        return self.text.rpartition("/")[2]


class WordEdit(NamedTuple):
    """The edit to one word. Its texts are like Word.source: in the expanded form, and quoted if in a script."""

    source: str | None  # None removes the word
    following: tuple[tuple[str, ...], ...] = ()  # flags to add after it, each as its words
    layout_from: Word | None = None  # if this word is on a line of its own, each added flag gets one too


def env_of(container: ContainerDict) -> dict[str, str]:
    """The container's env; a value from `valueFrom` is empty."""
    env = container.get("env") or []
    if not isinstance(env, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("name"), str) for entry in env
    ):
        raise Refusal("the container's env must be a list of names and values", "Write `- {name: A, value: b}`.")
    return {entry["name"]: str(entry.get("value") or "") for entry in env}


def without_command(container: ContainerDict) -> dict[str, Any]:
    return {key: value for key, value in container.items() if key not in COMMAND_FIELDS}


def argv_of(container: ContainerDict) -> list[str]:
    """The items of command, then those of args."""
    lists = [container.get(field) or [] for field in COMMAND_FIELDS]
    if not all(isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists):
        raise Refusal("the container's command and args must be lists of text", "Put quotes around each number.")
    items: list[str] = lists[0] + lists[1]
    for item in items:
        if NUL in item:
            raise Refusal("the container's command holds a NUL character, which no program can be given", "Remove it.")
        if len(item.encode(errors="replace")) > _LONGEST_ARGUMENT:
            raise Refusal(
                "an item of the container's command is 128 KiB or longer, which Linux refuses",
                "Put long text in a file, with `files`.",
            )
    return items


def commands_of(container: ContainerDict) -> tuple[list[list[Word]], bool]:
    """Every command that the container runs, and whether they come from a script."""
    items, names = argv_of(container), env_of(container)
    if not items:
        raise Refusal(
            f"container {container.get('name')!r} has no command or args, so its flags are inside the image",
            "Give it the image's whole command with `merge`; `flags` in the same patch then edits that.",
        )
    expanded = [expand(item, names) for item in items]
    listed = [Word(text, text, index) for index, (text, _) in enumerate(expanded)]
    index = _script_index(listed, has_command=bool(container.get("command")))
    if index is None:
        return [listed], False
    script, offsets = expanded[index]
    commands = []
    for command in simple_commands(script):
        words = []
        for text, gap, start, end, is_dynamic in command:
            source = script[start:end]
            if source in ('"$@"', '"${@}"') and not re.search(r"\b(shift|set +--)|\(\)", script):
                words += listed[index + 2 :]  # the item after the script is $0
            else:
                words.append(Word(text, source, index, Span(offsets[gap], offsets[start], offsets[end]), is_dynamic))
        commands.append(words)
    return [words for words in commands if words], True


def with_word_edits(container: ContainerDict, changes: Mapping[Word, WordEdit]) -> dict[str, Any]:
    """A copy of the container in which only these words differ."""
    items = [[item] for item in argv_of(container)]
    for word, change in changes.items():
        if not word.span:
            own = [] if change.source is None else [_manifest_text(word, change.source, items[word.item][0])]
            items[word.item] = own + [to_manifest_form(source) for flag in change.following for source in flag]
    if words := sorted((word for word in changes if word.span), key=lambda word: word.span or ()):
        items[words[0].item] = [_edit_script(items[words[0].item][0], words, changes)]
    edited = dict(container)
    count = len(container.get("command") or ())
    for field, part in (("command", items[:count]), ("args", items[count:])):
        if part:
            edited[field] = [item for replacement in part for item in replacement]
    return edited


def _script_index(words: Sequence[Word], *, has_command: bool) -> int | None:
    """Which item is the script of a shell, as in `timeout 9 bash -o pipefail -ec SCRIPT`."""
    if not has_command and len(words) > 1 and re.fullmatch("-[eux]*c[eux]*", words[0].text) and " " in words[1].text:
        return 1  # the image's entry point is the shell
    shell = next((word.item for word in words if word.base_name in SHELLS and not word.text.startswith("-")), None)
    if shell is None:
        return None
    takes_script = is_option_name = False
    for word in words[shell + 1 :]:
        if is_option_name:
            is_option_name = False
        elif re.fullmatch(r"[-+][a-zA-Z]+", word.text):
            takes_script = takes_script or "c" in word.text
            is_option_name = "o" in word.text.lower()
        elif not re.fullmatch(r"--[a-z-]*", word.text):
            return word.item if takes_script else None
    return None


def _edit_script(script: str, words: Sequence[Word], changes: Mapping[Word, WordEdit]) -> str:
    pieces = []
    at = 0
    spare_break = ""  # the line break before a removed word, which passes to the next word on that line
    for word in words:
        assert word.span
        change, (gap, start, end) = changes[word], word.span
        pieces.append(script[at:gap])
        blanks = script[gap:start]
        if spare_break and gap == at and "\n" not in blanks:
            blanks = spare_break
        spare_break, at = "", end
        if change.source is not None:
            pieces.append(blanks + _manifest_text(word, change.source, script[start:end]))
        elif "\n" in blanks and not change.following:
            spare_break = blanks
        model = (change.layout_from or word).span or word.span
        separator = script[model.gap : model.start] if "\n" in script[model.gap : model.start] else " "
        pieces += [separator + to_manifest_form(" ".join(flag)) for flag in change.following]
        if script.startswith(("<", ">"), end) and change != WordEdit(word.source):
            pieces.append(" ")  # or a last word `2` would become the redirection `2>`
    return "".join(pieces) + script[at:]


def _manifest_text(word: Word, source: str, as_it_was: str) -> str:
    return as_it_was if source == word.source else to_manifest_form(source)
