"""Which word of a command is the program, and which of the words after it are its flags."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from podpatch.errors import Refusal, did_you_mean
from podpatch.programs.command.words import SHELLS, ContainerDict, Word, commands_of
from podpatch.programs.flag_table import tables_of

# Programs that run the rest of their command line.
_WRAPPERS = {
    *("go-runner", "kube-log-runner", "hyperkube", "tini", "dumb-init", "gosu", "su-exec", "sudo", "setpriv"),
    *("env", "nice", "ionice", "chrt", "taskset", "nohup", "setsid", "stdbuf", "time", "timeout", "flock"),
    *("chroot", "nsenter", "unshare"),
}
# Programs that may have another as an argument without running it.
_NON_RUNNERS = {
    *("echo", "printf", "logger", "command", "type", "which", "pgrep", "pkill", "killall", "pidof", "grep", "find"),
    *("ls", "cp", "mv", "ln", "rm", "mkdir", "install", "touch", "chmod", "chown", "chgrp", "stat", "test", "["),
    *("cat", "tee", "tail", "sed", "tar", "curl", "wget", "mount", "umount", "id", "useradd", "adduser"),
}
# Flags that never take the next word as their value, in addition to kube-proxy's booleans.
_BOOLEANS = {"also-stdout", "redirect-stderr", "logtostderr", "alsologtostderr", "leader-elect", "allow-privileged"}
_FLAG = re.compile(r"(--?)([A-Za-z][\w./-]*)(=?)", re.ASCII)
_PROGRAM_FIX = "Name the one that takes the flags with `program`, or replace the command with `merge`."


class Flag(NamedTuple):
    """One occurrence of a flag."""

    name: str  # as flag_name() gives it: no leading dashes, and - for _
    head: str  # as it is spelt, up to its value: --log_dir=, -v
    word: Word
    value_word: Word | None  # in the form `--name value`

    @property
    def is_bare(self) -> bool:
        """Whether it has no value, as in --profiling."""
        return self.value_word is None and self.word.text == self.head and not self.head.endswith("=")

    @property
    def last_word(self) -> Word:
        return self.value_word or self.word


class Invocation(NamedTuple):
    """The one command in a container that runs the program, split into the program's flags and its other words."""

    words: Sequence[Word]  # the whole command, wrappers included
    program: str  # its base name; empty for the image's entry point
    flags: Sequence[Flag]
    positional: Sequence[Word]  # the program's arguments that are neither a flag nor a flag's value
    end: Word  # the last word that a new flag may follow: the one before `--`, or else the very last


def flag_name(key: str) -> str:
    return key.lstrip("-").replace("_", "-")


def is_boolean(name: str) -> bool:
    return name in _BOOLEANS or any(table.types.get(name) == "bool" for table in tables_of("kube-proxy"))


def invocation_of(container: ContainerDict, program: str | None) -> Invocation:
    commands, in_script = commands_of(container)
    name = program.rpartition("/")[2] if program else str(container.get("name"))
    found = []
    for words in commands:
        index = _index_by_name(words, name, in_script=in_script, explicit=bool(program))
        if index is not None:
            found.append((words, index))
    if len(found) > 1:
        found = [(words, index) for words, index in found if _is_exec(words)] or found
    if len(found) > 1:
        raise Refusal(
            f"the container's script runs {name!r} in {len(found)} places, so it is unclear which takes the flags",
            "Replace the script as a whole, with merge or jsonPatch.",
        )
    if found:
        return _invocation(*found[0])
    if program and name != container.get("name"):
        known = [word.base_name for words in commands for word in words if not word.text.startswith("-")]
        fix = did_you_mean(name, known) or "Correct `program`, or leave it out."
        raise Refusal(f"the container's command does not run {program!r}", fix)
    return _invocation(*_guess_program(commands, name, in_script=in_script))


def programs_run(container: ContainerDict, names: Collection[str]) -> list[str]:
    """Those of the named programs that the container's command runs, in the order in which it does."""
    running = []
    for words in commands_of(container)[0]:
        first = _past_exec(words)
        for name in dict.fromkeys(word.base_name for word in words if word.base_name in names):
            at = _index_by_name(words, name, in_script=True, explicit=False)
            if at is None:
                continue
            # Otherwise the name is a mere argument, as in `exec rsync /var/lib/etcd /backup`.
            if at == first or words[first].base_name in _WRAPPERS or _invocation(words, at).flags:
                running.append(name)
                break
    return running


def runs_program_twice(container: ContainerDict, program: str | None) -> bool:
    """Whether a script has a further command that runs the same program, as in another branch of an `if`."""
    name = invocation_of(container, program).program
    commands, _ = commands_of(container)
    return sum(_index_by_name(words, name, in_script=True, explicit=False) is not None for words in commands) > 1


def _invocation(words: Sequence[Word], program: int) -> Invocation:
    flags, positional = [], []
    at = program + 1
    while at < len(words) and words[at].text != "--":
        if flag := _flag_at(words, at):
            flags.append(flag)
        else:
            positional.append(words[at])
        at += 2 if flag and flag.value_word else 1
    return Invocation(words, words[program].base_name if program >= 0 else "", flags, positional, words[max(at - 1, 0)])


def _flag_at(words: Sequence[Word], at: int) -> Flag | None:
    word = words[at]
    if re.fullmatch("-v[0-9]+", word.text):
        return Flag("v", "-v", word, None)
    head = _FLAG.match(word.text)
    if not head:
        return None
    name, has_equals_sign = flag_name(head[2]), bool(head[3])
    if has_equals_sign:
        return Flag(name, head[0], word, None)
    if head[0] != word.text:
        return None
    has_value = at + 1 < len(words) and is_value_word(words[at + 1].text) and not is_boolean(name)
    return Flag(name, head[0], word, words[at + 1] if has_value else None)


def is_value_word(value: str) -> bool:
    """Whether a word after a flag is its value rather than the next flag."""
    return not re.match("-[^0-9]", value)


def _is_exec(words: Sequence[Word]) -> bool:
    return words[0].text == "exec" and len(words) > 1


def _past_exec(words: Sequence[Word]) -> int:
    """The index of the first word after any `exec` and its options, as in `exec -a NAME PROGRAM`."""
    if not _is_exec(words):
        return 0
    at = 1
    while at + 1 < len(words) and re.fullmatch("-[cl]*a?|--", words[at].text):
        at += 2 if words[at].text.endswith("a") else 1
    return min(at, len(words) - 1)


def _index_by_name(words: Sequence[Word], name: str, *, in_script: bool, explicit: bool) -> int | None:
    """The index of the word that runs the program `name`, and is not just a folder or a flag's value of that name.

    `explicit` means that the name comes from a patch's `program`, and is not just the container's name.
    """
    first = _past_exec(words)
    head = words[first].base_name
    named = [at for at in range(first, len(words)) if words[at].base_name == name]
    matches = [at for at in named if not re.match(r"-|\w+=|\w+://", words[at].text)]
    if first in matches:
        return first
    if head in _NON_RUNNERS or _runs_in_one_word(words, name):
        return None
    if in_script and first == 0 and head not in _WRAPPERS:
        matches = [at for at in matches if _looks_like_program(words, at)]
    values = [at for at in matches if (flag := _flag_at(words, at - 1)) and flag.value_word]
    sure = [at for at in matches if at not in values]
    likely = [at for at in values if explicit or head in _WRAPPERS or "bin/" in words[at].text]
    return next(iter(sure + likely), None)


def _looks_like_program(words: Sequence[Word], at: int) -> bool:
    """Whether an argument of an unknown program follows `--`, or has a flag after it."""
    return words[at - 1].text == "--" or (at + 1 < len(words) and _flag_at(words, at + 1) is not None)


def _guess_program(commands: Sequence[Sequence[Word]], name: str, *, in_script: bool) -> tuple[Sequence[Word], int]:
    """The program, if no word has the container's name. Index -1 is the image's entry point."""
    candidates = [words for words in commands if _is_exec(words)][-1:] or commands
    if len(candidates) != 1:
        raise Refusal(f"it is unclear which command in the script of container {name!r} takes the flags", _PROGRAM_FIX)
    words = candidates[0]
    start = _past_exec(words) if in_script else 0
    index = _last_before_flags(words, start)
    if _hides_command(words, index, name):
        raise Refusal(
            f"container {name!r} has a program and its flags inside one word",
            "Give each its own list item, with `merge`.",
        )
    if index >= 0 and (words[index].text == "eval" or words[index].base_name in _WRAPPERS - {"hyperkube"}):
        raise Refusal(f"it is unclear which program {words[index].text!r} runs in container {name!r}", _PROGRAM_FIX)
    return words, index


def _hides_command(words: Sequence[Word], program: int, name: str) -> bool:
    """Whether the real command is inside one word, as in `su -c 'etcd --name x'`, where it can't be edited."""
    return (
        any(word.base_name in SHELLS and re.fullmatch("-[a-z]*c", after.text) for word, after in pairwise(words))
        or (program >= 0 and bool(re.search(r"\s--?[a-z]", words[program].text)))
        or _runs_in_one_word(words, name)
    )


def _runs_in_one_word(words: Sequence[Word], name: str) -> bool:
    return any(re.match(rf"(exec +)?([\w./-]*/)?{re.escape(name)} +-", word.text) for word in words)


def _last_before_flags(words: Sequence[Word], start: int) -> int:
    """The last word before the first flag, once wrappers and their own flags are passed."""
    while True:
        index = next((at for at in range(start, len(words)) if words[at].text.startswith("-")), len(words)) - 1
        own = _invocation(words, index)
        is_wrapper = index >= start and words[index].base_name in _WRAPPERS - {"hyperkube"}
        rest = words[words.index(own.end) + 1 :]  # from `--` on
        has_program_after = len(rest) > 1 and not rest[1].text.startswith("-")
        has_flags_after = any(word.text.startswith("-") for word in rest[2:])
        if has_program_after and (is_wrapper or not own.flags or has_flags_after):
            start = len(words) - len(rest) + 1
        elif is_wrapper and own.positional and words.index(own.positional[0]) > index + 1:
            start = words.index(own.positional[0])
        else:
            return index
