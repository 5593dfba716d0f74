"""A value in a patch file together with its position, so that a mistake in it is reported with its line."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from podpatch.errors import Refusal
from podpatch.manifest.compare import FieldPath
from podpatch.manifest.yaml import Document

Result = TypeVar("Result")


class Value(NamedTuple):
    file: str
    document: Document
    path: FieldPath
    typed: Any  # with scalars as they were typed, so that 1.10, 010 and no are text

    @property
    def key(self) -> str:
        """The key that it stands under, also for an item of a list."""
        return next(step for step in reversed(self.path) if isinstance(step, str))

    @property
    def parsed(self) -> Any:
        """With scalars as the kubelet reads them."""
        value = self.document.value
        for step in self.path:
            value = value[step]
        return value

    def read(self, reader: Callable[["Value"], Result]) -> Result:
        """Run a reader, and give this value's line to any Refusal that has none."""
        try:
            return reader(self)
        except Refusal as refusal:
            raise (refusal if refusal.file else self.refusal(refusal.cause, refusal.fix)) from None

    def refusal(self, cause: str, fix: str, *below: str) -> Refusal:
        return Refusal(cause, fix, file=self.file, line=self.document.line(*self.path, *below))

    def text(self, example: str = "") -> str:
        if isinstance(self.typed, dict | list):
            fix = f"Write it as in '{self.key}: {example}'." if example else "Put it in quotes if it is meant so."
            raise self.refusal(f"{self.key!r} must be text, not a list or a mapping", fix)
        return self.typed or ""

    def texts(self) -> tuple[str, ...]:
        for item in self.items():
            if not isinstance(item.typed, str):
                fix = "Write it as in [a, b], with quotes around an item that has a colon."
                raise item.refusal(f"{self.key!r} must be a list of texts", fix)
        return tuple(item.typed for item in self.items())

    def items(self) -> list["Value"]:
        """A single value counts as a list of one."""
        if isinstance(self.typed, list):
            return [self._replace(path=(*self.path, index), typed=it) for index, it in enumerate(self.typed)]
        return [] if self.typed is None else [self]

    def mapping(self, example: str = "") -> dict[str, "Value"]:
        if not isinstance(self.typed, dict | None):
            fix = f"Write lines such as '{example or 'key: value'}' below it, indented, with a space after the colon."
            raise self.refusal(f"{self.key!r} must be a mapping", fix)
        return {key: self._replace(path=(*self.path, key), typed=it) for key, it in (self.typed or {}).items()}
