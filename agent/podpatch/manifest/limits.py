"""Size limits for patches and manifests. Each limit is far above real use, and bounds the agent's memory."""

from podpatch.errors import Refusal

MAX_BYTES = 1 << 20  # of a file, and of its text once every alias is written out
MAX_DEPTH = 64  # lists and mappings inside one another
MAX_VALUES = 20_000  # keys, scalars, lists and mappings in a file, counting each use of an alias in full


def check_size(size: int, file: str) -> None:
    if size > MAX_BYTES:
        raise Refusal(f"the file is larger than {MAX_BYTES >> 20} MiB", "Check that it is the right file.", file=file)


class SizeBudget:
    """Counts values while a file is parsed, so that one that is too large is refused early."""

    def __init__(self) -> None:
        self.values = 0
        self.characters = 0

    def spend(self, depth: int, characters: int = 0) -> None:
        self.values += 1
        self.characters += characters
        if depth > MAX_DEPTH:
            raise Refusal(f"values are nested more than {MAX_DEPTH} deep", "Nest them less deeply.")
        if self.values > MAX_VALUES:
            raise Refusal(f"the file has more than {MAX_VALUES:,} values, aliases written out", "Make it smaller.")
        if self.characters > MAX_BYTES:
            raise Refusal(f"aliases make the file larger than {MAX_BYTES >> 20} MiB", "Use fewer of them.")
