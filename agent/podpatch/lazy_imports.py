"""Keeps modules out of the agent's memory that its libraries import for features that podpatch does not use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

# Together they would take 2.5 MiB on every node.
RARELY_USED = (
    *("asyncio", "structlog.stdlib", "structlog.threadlocal", "structlog.twisted"),  # from structlog
    *("ast", "tokenize"),  # from click
    "subprocess",  # from watchdog
    *("csv", "mimetypes", "zipfile"),  # from urllib3
)


class _StandIn(ModuleType):
    """importlib's LazyLoader won't do, since each further `import` of its module loads it."""

    def __getattr__(self, attribute: str) -> object:
        self.withdraw()
        return getattr(import_module(self.__name__), attribute)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def lazy_imports() -> Iterator[None]:
    """Within it, an `import` of a rarely used module gives a stand-in, which loads that module when it is used."""
    stand_ins = [_StandIn(name) for name in RARELY_USED]
    for stand_in in stand_ins:
        sys.modules.setdefault(stand_in.__name__, stand_in)
    try:
        yield
    finally:
        for stand_in in stand_ins:
            stand_in.withdraw()
