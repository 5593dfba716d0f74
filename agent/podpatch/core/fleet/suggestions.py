"""Commands for the user to type next."""

import shlex
from pathlib import PurePath
from typing import NamedTuple

from podpatch.names import NAME


class Suggestions(NamedTuple):
    """Each repeats the user's --kubeconfig and --context, so that it acts on the same cluster."""

    kubeconfig: PurePath | None = None
    context: str | None = None

    def podpatch(self, *words: str) -> str:
        return shlex.join([NAME, *words, *self._flags()])

    def kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *self._flags(), *words])

    def helm(self, *words: str) -> str:
        return shlex.join(
            ["helm", *words, *(flag.replace("--context=", "--kube-context=", 1) for flag in self._flags())]
        )

    def _flags(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self._asdict().items() if value]
