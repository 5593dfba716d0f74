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
    raw: Any  # the value with every scalar as text, so that 1.10, 010 and no stay as written

    @property
    def key(self) -> str:
        """The value's key, or for an item of a list, the list's key."""
        return next(step for step in reversed(self.path) if isinstance(step, str))

    @property
    def parsed(self) -> Any:
        """The value with its scalars converted as the kubelet does."""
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
        if isinstance(self.raw, dict | list):
            fix = f"Write it as in '{self.key}: {example}'." if example else "Put it in quotes if it is meant so."
            raise self.refusal(f"{self.key!r} must be text, not a list or a mapping", fix)
        return self.raw or ""

    def texts(self) -> tuple[str, ...]:
        for item in self.items():
            if not isinstance(item.raw, str):
                fix = "Write it as in [a, b], with quotes around an item that has a colon."
                raise item.refusal(f"{self.key!r} must be a list of texts", fix)
        return tuple(item.raw for item in self.items())

    def items(self) -> list["Value"]:
        """A single value counts as a list of one."""
        if isinstance(self.raw, list):
            return [self._replace(path=(*self.path, index), raw=item) for index, item in enumerate(self.raw)]
        return [] if self.raw is None else [self]

    def mapping(self, example: str = "") -> dict[str, "Value"]:
        if not isinstance(self.raw, dict | None):
            fix = f"Write lines such as '{example or 'key: value'}' below it, indented, with a space after the colon."
            raise self.refusal(f"{self.key!r} must be a mapping", fix)
        return {key: self._replace(path=(*self.path, key), raw=child) for key, child in (self.raw or {}).items()}
