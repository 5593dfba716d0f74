"""Writes a flag in the style of its neighbours: one dash or two, `=` or a separate word, and quotes."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.programs.command.invocation import Flag, Invocation, is_boolean, is_value_word
from podpatch.programs.command.shell import quote
from podpatch.programs.command.words import Word, WordEdit
from podpatch.programs.values import parse_boolean
from podpatch.programs.variables import NUL, from_patch_form, to_patch_form


class ShellText(str):
    """A value that the shell computes, such as ${HOST_IP}. It is written back as it is, while a patch's is quoted."""


class _FlagStyle(NamedTuple):
    two_words: bool = False  # `--name value` rather than `--name=value`
    quote_mark: str = ""
    quotes_name: bool = False  # "--name=value" rather than --name="value"


def value_of(flag: Flag) -> str:
    if flag.is_bare:
        return "true"
    word = flag.last_word
    head = "" if flag.value_word else flag.head
    if word.is_dynamic:
        return ShellText(to_patch_form(word.source.replace(head, "", 1)))
    return to_patch_form(word.text.removeprefix(head))


def same_values(these: Sequence[str | None], those: Sequence[str | None]) -> bool:
    """Like ==, but a ${VAR} that the shell expands differs from the literal text ${VAR}."""
    return [(isinstance(value, ShellText), value) for value in these] == [
        (isinstance(value, ShellText), value) for value in those
    ]


def word_edits(invocation: Invocation, new_values: Mapping[str, Sequence[str | None]]) -> dict[Word, WordEdit]:
    """The edit to each word. `new_values` has the new value of each occurrence of a flag, or None to remove it."""
    changes = {word: WordEdit(word.source) for word in invocation.words}
    occurrences: dict[str, list[Flag]] = {}
    for existing in invocation.flags:
        occurrences.setdefault(existing.name, []).append(existing)
    added: dict[Word, list[tuple[str, ...]]] = {}
    end, usual = _end_of_flags(invocation), _usual_style(invocation.flags)
    dashes, joiner = _usual_spelling(invocation.flags)
    for name, values in new_values.items():
        own = occurrences.get(name, [])
        for flag, value in zip_longest(own, values):
            if flag and not same_values([value], [value_of(flag)]):
                sources = () if value is None else _spell(flag.head, value, _style_of(flag), flag.word)
                for word, source in zip_longest((flag.word, flag.value_word), sources):
                    if word:
                        changes[word] = WordEdit(source)
            elif not flag and value is not None:
                if own:
                    after, head, style = own[-1].last_word, own[-1].head, _style_of(own[-1])
                else:
                    after, (head, style) = end, _new_flag(name, value, dashes, joiner, usual)
                added.setdefault(after, []).append(_spell(head, value, style, after))
    first_words = {flag.last_word: flag.word for flag in invocation.flags}
    for word, flags in added.items():
        changes[word] = WordEdit(changes[word].source, tuple(flags), first_words.get(word))
    return changes


def _end_of_flags(invocation: Invocation) -> Word:
    """The word that new flags go after. It is past any variables, since they may hold flags and the last one wins."""
    if not invocation.flags:
        if invocation.end.text == "--":
            raise Refusal("the container's args leave no place for a flag", "Replace them with `merge`.")
        return invocation.end
    end, positional = invocation.flags[-1].last_word, set(invocation.positional)
    for word in invocation.words[invocation.words.index(end) + 1 :]:
        if word not in positional or not (word.is_dynamic or word.text.startswith((NUL, "-"))):
            break
        end = word
    return end


def _style_of(flag: Flag) -> _FlagStyle:
    word = flag.last_word
    first = word.source.removeprefix(flag.head)[:1]
    mark = first if word.span and first in ("'", '"') else ""
    quotes_name = bool(mark and word.source[0] == mark and not flag.value_word)
    return _FlagStyle(bool(flag.value_word), mark, quotes_name)


def _usual_style(flags: Sequence[Flag]) -> _FlagStyle:
    """The style for a new flag: two words if the last flag has two, and quoted if all flags are quoted alike."""
    styles = [_style_of(flag) for flag in flags if not flag.is_bare] or [_FlagStyle()]
    return styles[-1] if len({style.quote_mark for style in styles}) == 1 else _FlagStyle(styles[-1].two_words)


def _usual_spelling(flags: Sequence[Flag]) -> tuple[str, str]:
    """How the flags spell their names: - or -- in front, and - or _ inside."""
    heads = [flag.head for flag in flags if flag.head not in ("-v", "-v=")]  # -v is common among --long flags
    names = "".join(head.lstrip("-") for head in heads)
    one_dash = bool(heads) and not any(head.startswith("--") for head in heads)
    underscores = "_" in names and "-" not in names
    return ("-" if one_dash else "--"), ("_" if underscores else "-")


def _new_flag(name: str, value: str, dashes: str, joiner: str, usual: _FlagStyle) -> tuple[str, _FlagStyle]:
    head = dashes + name.replace("-", joiner)
    # A boolean's value must follow `=`. Not every program's booleans are known, so this goes by the value too.
    two_words = usual.two_words and not is_boolean(name) and (name == "v" or parse_boolean(value) is None)
    return head, usual._replace(two_words=two_words)


def _spell(head: str, value: str, style: _FlagStyle, near: Word) -> tuple[str, ...]:
    """The words of one flag, quoted for a shell if the word `near`, beside which they go, is in a script."""
    text, name = from_patch_form(value), head.removesuffix("=")
    if isinstance(value, ShellText):
        if not near.span:
            raise Refusal(f"the value of {name} needs a shell, and the command has none", "Type the value itself.")
        return (name, text) if style.two_words else (f"{name}={text}",)
    if style.two_words and is_value_word(text):
        return name, quote(text, style.quote_mark) if near.span else text
    if not near.span:
        return (f"{name}={text}",)
    if style.quotes_name:
        return (quote(f"{name}={text}", style.quote_mark),)
    return (f"{name}={quote(text, style.quote_mark)}",)
