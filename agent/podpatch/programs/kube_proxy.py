"""Temporary aliases."""

from podpatch.programs.command.words import Container
from podpatch.programs.profiles import profile_of
from podpatch.programs.profiles.kube_proxy import PROFILE, bind_address
from podpatch.programs.values import Flags

overridden_by_config = PROFILE.ignored


def metrics_address(flags: Flags) -> tuple[str, int]:
    return bind_address(flags)[:2]


def is_kube_proxy(container: Container) -> bool:
    return profile_of(container).program == "kube-proxy"
