"""The simple commands of a shell script, each as its words and their offsets.

tree-sitter knows where commands and substitutions begin and end. It does not split words as a shell does (it breaks
one at a continued line, and gives those after a redirection to the redirection), so that part is done here.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from podpatch.errors import Refusal
from podpatch.programs.variables import NUL, REFERENCE

_SUBSTITUTIONS = {"command_substitution", "process_substitution", "arithmetic_expansion", "expansion", "ansi_c_string"}
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_REDIRECTION = re.compile(r"(?:[0-9]*|\{\w+\})(?:<<<|<<-?|>>|<>|[<>]&|>\||[<>](?!\())|&>>?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_PARAMETER = re.compile(r"\$(?:\\\n)*[\w@*#?$!\[\"-]", re.ASCII)
_BACKTICK_COMMENT = re.compile(r"(?<=\s)`#[^`\n]*`")  # how people comment a continued line; it yields no word
# GKE's script has only plain words and redirections. That can only be one command, so no parser need be loaded.
_PLAIN_EXEC = re.compile(r"exec( +[\w=:,./-]+)+( +[12]?(>>? *[\w./-]+|>&[12]))*", re.ASCII)
_PLAIN_DOLLAR = r"\$(?=[/:,.=%\s]|\Z)"


class ShellWord(NamedTuple):
    text: str  # without its quotes; a substitution stays as it was written
    gap: int  # where the blanks before it start
    start: int
    end: int
    is_dynamic: bool  # it has a variable, substitution or pattern, so its value is known only at run time


@lru_cache(maxsize=4)  # one render reads the same script many times. Callers must not change the result
def simple_commands(script: str) -> list[list[ShellWord]]:
    """The commands in order, without their assignments and redirections. Those inside `$(...)` are left out."""
    starts, substitutions = ([0], {}) if _PLAIN_EXEC.fullmatch(script) else _commands_and_substitutions(script)
    return [words for start in starts if (words := _words(script, start, substitutions))]


def quote(text: str, mark: str = "") -> str:
    """Quotes the text so that a shell passes it on unchanged, with the quotation mark `mark` where that is safe."""
    if mark == '"' and NUL not in text:
        return '"' + re.sub(r'[\\"$`]', r"\\\g<0>", text) + '"'
    if not mark and re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    return "'" + text.replace("'", "'\\''") + "'"


def _commands_and_substitutions(script: str) -> tuple[list[int], dict[int, int]]:
    """Where commands start, and for the start of each substitution its end."""
    import tree_sitter
    import tree_sitter_bash

    masked = _masked(script)
    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(masked.encode()).root_node
    starts, substitutions = [], {}
    pending = [root]
    while pending:
        node = pending.pop()
        if node.is_error or node.is_missing:
            raise _unreadable(script, node.start_byte)
        if node.type in _SUBSTITUTIONS:
            start = node.end_byte - len(masked[node.start_byte : node.end_byte].lstrip())
            substitutions[start] = node.end_byte
            continue
        if node.type == "command":
            starts.append(node.start_byte)
        pending.extend(node.children)
    return sorted(starts), substitutions


def _masked(script: str) -> str:
    """The script with what tree-sitter can't parse masked out. Each character is one byte, so offsets carry over."""
    masked = re.sub(rf"{REFERENCE.pattern}|{_PLAIN_DOLLAR}|[^\t\n -~]", lambda found: "x" * len(found[0]), script)
    masked = _BACKTICK_COMMENT.sub(lambda found: "`:".ljust(len(found[0]) - 1) + "`", masked)
    return re.sub(r"(?<!\\)\\(?=\n\s*\Z)", " ", masked)  # a last line that is continued


def _words(script: str, at: int, substitutions: Mapping[int, int]) -> list[ShellWord]:
    words: list[ShellWord] = []
    redirected = False
    while True:
        gap = at
        at += len(blanks[0]) if (blanks := _BLANKS.match(script, at)) else 0
        if redirection := _REDIRECTION.match(script, at):
            at, redirected = redirection.end(), True
            continue
        if at == len(script) or script[at] in "\n;&|()#":
            return words
        word = _word(script, gap, at, substitutions)
        is_comment = _BACKTICK_COMMENT.fullmatch(script, word.start, word.end)
        is_assignment = not words and _ASSIGNMENT.match(script, at)
        if not (redirected or is_comment or is_assignment):
            words.append(word)
        at, redirected = word.end, False


def _word(script: str, gap: int, start: int, substitutions: Mapping[int, int]) -> ShellWord:
    text: list[str] = []
    is_dynamic = quoted = False
    at = end = start
    while at < len(script):
        char, size = script[at], 1
        if script.startswith("\\\n", at):
            at += 2  # and `end` stays: a continuation after the word belongs to the gap before the next
            continue
        if at in substitutions:
            size, is_dynamic = substitutions[at] - at, True
            text.append(script[at : at + size])
        elif char == "`" or script.startswith(("$(", "${"), at):
            raise _unreadable(script, at)
        elif char == '"':
            quoted = not quoted
        elif char == "\\" and at + 1 < len(script) and (not quoted or script[at + 1] in '\\"$`'):
            size = 2
            text.append(script[at + 1])
        elif char == "'" and not quoted:
            if (size := script.find("'", at + 1) + 1 - at) <= 0:
                raise _unreadable(script, at)
            text.append(script[at + 1 : at + size - 1])
        elif char in " \t\n;&|()<>" and not quoted:
            break
        else:
            is_parameter = _PARAMETER.match(script, at) and not (quoted and script.startswith('$"', at))
            # A pattern in a flag, as in --controllers=*, matches no file, and so stays as it is.
            is_pattern = char == "{" or (char in "*?[~" and text[:1] != ["-"])
            is_dynamic = is_dynamic or bool(is_parameter) or (is_pattern and not quoted)
            text.append(char)
        at = end = at + size
    if quoted or end == start:
        raise _unreadable(script, start)
    return ShellWord("".join(text), gap, start, end, is_dynamic)


def _unreadable(script: str, at: int) -> Refusal:
    line = script.count("\n", 0, at) + 1
    return Refusal(
        f"the container's shell script can't be read at its line {line}, near {script[at : at + 30]!r}",
        "Replace the script as a whole, with merge or jsonPatch.",
    )
