"""The error that users see: the file and line, the cause, and the fix."""

from collections.abc import Iterable


class Refusal(Exception):
    """Something that podpatch will not or cannot do as asked. The command line prints it and exits 2."""

    def __init__(self, cause: str, fix: str = "", *, file: str = "", line: int = 0) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        text = f"{self.cause}. {self.fix}" if self.fix else self.cause
        return f"{place}: {text}" if place else text


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A fix that names the known word nearest to a misspelt one, or nothing if none is near."""
    import difflib  # slow to import, and needed only for an error

    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
