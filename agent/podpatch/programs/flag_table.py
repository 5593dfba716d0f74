"""kube-proxy's flags and feature gates by minor version, as tools/kube_proxy_flags.py took them from the programs."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).with_name("kube_proxy_flags.json")


class Release(NamedTuple):
    version: Sequence[int]  # of the program that was asked
    types: Mapping[str, str]  # by flag, in the words of --help
    periods: Mapping[str, str]  # the default of each sync period
    choices: Mapping[str, Sequence[str]]
    gates: Mapping[str, str]  # "ALPHA false", "BETA true", "locked true", or "unlisted" for one that --help omits

    @property
    def minor(self) -> tuple[int, ...]:
        return tuple(self.version[:2])


@cache
def releases() -> tuple[Release, ...]:
    """Oldest first."""
    return tuple(Release(**release) for release in json.loads(TABLE.read_bytes()))


def nearest_release(version: tuple[int, ...] | None) -> Release:
    if version is None or len(version) < 2:
        return releases()[-1]
    return next((release for release in releases() if release.minor >= version[:2]), releases()[-1])


def is_newer(version: tuple[int, ...] | None) -> bool:
    return version is not None and version[:2] > releases()[-1].minor


@cache
def boolean_flags() -> frozenset[str]:
    return frozenset(name for release in releases() for name, kind in release.types.items() if kind == "bool")
