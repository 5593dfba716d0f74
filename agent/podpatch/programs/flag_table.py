"""Each program's flags and feature gates by minor version, as tools/flag_tables.py took them from the programs.

A file in tables/ lists the versions, oldest first. Each holds only what differs from the one before; null removes.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

TABLES = Path(__file__).with_name("tables")
# The flag types whose values accumulate when the flag is repeated. For any other type, the last value wins.
SPLIT_AT_COMMAS = {"strings", "mapStringBool", "mapStringString", "colonSeparatedMultimapStringString", "pattern=N,..."}
ONE_ITEM_EACH = {"stringArray"}
REPEATABLE = {*SPLIT_AT_COMMAS, *ONE_ITEM_EACH, "namedCertKey", "stringToString"}
SECTIONS = ("types", "defaults", "choices", "gates")


class FlagTable(NamedTuple):
    version: tuple[int, ...]  # of the program that the table was generated from
    types: Mapping[str, str]  # by flag, as --help names them
    defaults: Mapping[str, str]  # only those that validation needs
    choices: Mapping[str, Sequence[str]]
    gates: Mapping[str, str]  # "ALPHA false", "BETA true", "locked true", or "unlisted" for one that --help omits

    @property
    def minor(self) -> tuple[int, ...]:
        return self.version[:2]


NO_TABLE = FlagTable((), {}, {}, {}, {})  # for a program of which podpatch has none


@cache
def tables_of(program: str) -> tuple[FlagTable, ...]:
    """Oldest first, and none for a program with no file."""
    file = TABLES / f"{program}.json"
    if not file.exists():
        return ()
    tables = []
    sections: dict[str, Any] = {name: {} for name in SECTIONS}
    for version, changes in json.loads(file.read_bytes()).items():
        for name, entries in changes.items():
            sections[name] = {key: value for key, value in (sections[name] | entries).items() if value is not None}
        tables.append(FlagTable(tuple(map(int, version.split("."))), **sections))
    return tuple(tables)


def nearest_table(program: str, version: tuple[int, ...] | None) -> FlagTable:
    """The table for this minor version, or else the next newer one, or else the newest."""
    tables = tables_of(program) or (NO_TABLE,)
    if not version or len(version) < 2:
        return tables[-1]
    return next((table for table in tables if table.minor >= version[:2]), tables[-1])
