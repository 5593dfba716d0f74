"""kubectl's preferences file, which may forbid a kubeconfig's credential plugin. Nothing else in it is read."""

import os
import shutil
from pathlib import Path
from typing import Literal

from msgspec import Struct

from podpatch.cluster.transport.config_files import read_config
from podpatch.core.terminal import one_line
from podpatch.errors import Refusal


class _AllowlistEntry(Struct):
    command: str = ""
    name: str = ""  # kubectl 1.35's word for it


class _Preference(Struct, rename="camel"):
    credential_plugin_policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] | None = None
    credential_plugin_allowlist: list[_AllowlistEntry] | None = None


def check_plugin_allowed(command: str) -> None:
    """Raises unless the plugin may run. A kuberc that can't be understood allows none."""
    if (path := _kuberc()) is None:
        return
    preference = read_config(path, "kuberc", _Preference)
    policy, allowlist = preference.credential_plugin_policy, preference.credential_plugin_allowlist
    if allowlist is not None and policy != "Allowlist":
        cause = "this kuberc has a credentialPluginAllowlist, but its credentialPluginPolicy is not Allowlist"
        raise Refusal(cause, "Set that policy, or remove the list.", file=str(path))
    is_listed = any(_is_same_program(command, entry.command or entry.name) for entry in allowlist or ())
    if policy == "DenyAll" or (policy == "Allowlist" and not is_listed):
        raise Refusal(
            f"credentialPluginPolicy {policy} forbids the kubeconfig's credential plugin {one_line(command)}",
            "If you trust it, list it under credentialPluginAllowlist, with the policy Allowlist.",
            file=str(path),
        )


def _kuberc() -> Path | None:
    named = os.environ.get("KUBERC")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return None
    if named:
        return Path(named)
    default = os.path.expanduser("~/.kube/kuberc")  # noqa: PTH111 - a pod's user may have no home
    return Path(default) if os.path.exists(default) else None  # noqa: PTH110


def _is_same_program(command: str, allowed: str) -> bool:
    """As in kubectl, a bare name stands for what the PATH gives, and symbolic links are not followed."""
    return os.path.normpath(shutil.which(command) or command) == os.path.normpath(shutil.which(allowed) or allowed)
