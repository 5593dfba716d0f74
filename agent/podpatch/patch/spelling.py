"""Writes a flag in the style of its neighbours: one dash or two, `=` or a separate word, and quotes."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.programs.command.invocation import Flag, Invocation, is_boolean, is_value_word
from podpatch.programs.command.shell import quote
from podpatch.programs.command.words import Word, WordEdit
from podpatch.programs.values import parse_boolean
from podpatch.programs.variables import MARK, from_typed, to_typed


class ShellText(str):
    """A value that the shell computes, such as ${HOST_IP}. It is written back as it is, while a patch's is quoted."""


class _Style(NamedTuple):
    separate: bool = False  # --name value
    quote_mark: str = ""
    whole: bool = False  # the quotes enclose the name too


def value_of(flag: Flag) -> str:
    if flag.is_bare:
        return "true"
    word = flag.last_word
    head = "" if flag.value_word else flag.head
    if word.computed:
        return ShellText(to_typed(word.source.replace(head, "", 1)))
    return to_typed(word.text.removeprefix(head))


def same_values(these: Sequence[str | None], those: Sequence[str | None]) -> bool:
    return [(isinstance(value, ShellText), value) for value in these] == [
        (isinstance(value, ShellText), value) for value in those
    ]


def changes_for(invocation: Invocation, new_values: Mapping[str, Sequence[str | None]]) -> dict[Word, WordEdit]:
    """What becomes of each word, given for each flag the new value of each occurrence (None removes it)."""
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
    """The last flag, or the variables that follow it: they may hold more flags, and the last one wins."""
    if not invocation.flags:
        if invocation.end.text == "--":
            raise Refusal("the container's args leave no place for a flag", "Replace them with `merge`.")
        return invocation.end
    end, others = invocation.flags[-1].last_word, set(invocation.others)
    for word in invocation.words[invocation.words.index(end) + 1 :]:
        if word not in others or not (word.computed or word.text.startswith((MARK, "-"))):
            break
        end = word
    return end


def _style_of(flag: Flag) -> _Style:
    word = flag.last_word
    first = word.source.removeprefix(flag.head)[:1]
    mark = first if word.span and first in ("'", '"') else ""
    return _Style(bool(flag.value_word), mark, whole=bool(mark and word.source[0] == mark and not flag.value_word))


def _usual_style(flags: Sequence[Flag]) -> _Style:
    """The value is a separate word if that of the last flag is, and is quoted if those of all flags are."""
    styles = [_style_of(flag) for flag in flags if not flag.is_bare] or [_Style()]
    return styles[-1] if len({style.quote_mark for style in styles}) == 1 else _Style(styles[-1].separate)


def _usual_spelling(flags: Sequence[Flag]) -> tuple[str, str]:
    """The dashes in front of a name, and what joins its words."""
    heads = [flag.head for flag in flags if flag.head not in ("-v", "-v=")]  # -v is common among --long flags
    names = "".join(head.lstrip("-") for head in heads)
    one_dash = bool(heads) and not any(head.startswith("--") for head in heads)
    return "-" if one_dash else "--", "_" if "_" in names and "-" not in names else "-"


def _new_flag(name: str, value: str, dashes: str, joiner: str, usual: _Style) -> tuple[str, _Style]:
    head = dashes + name.replace("-", joiner)
    # A boolean takes no word of its own, and we don't know every program's booleans.
    separate = usual.separate and not is_boolean(name) and (name == "v" or parse_boolean(value) is None)
    return head, usual._replace(separate=separate)


def _spell(head: str, value: str, style: _Style, near: Word) -> tuple[str, ...]:
    """The words of one flag, quoted for a shell if the word `near`, beside which they go, is in a script."""
    text, name = from_typed(value), head.removesuffix("=")
    if isinstance(value, ShellText):
        if not near.span:
            raise Refusal(f"the value of {name} needs a shell, and the command has none", "Type the value itself.")
        return (name, text) if style.separate else (f"{name}={text}",)
    if style.separate and is_value_word(text):
        return name, quote(text, style.quote_mark) if near.span else text
    if not near.span:
        return (f"{name}={text}",)
    return (quote(f"{name}={text}", style.quote_mark) if style.whole else f"{name}={quote(text, style.quote_mark)}",)
