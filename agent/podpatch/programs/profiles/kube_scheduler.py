"""kube-scheduler."""

from collections.abc import Iterator, Mapping
from typing import Any

from podpatch.programs.control_plane import (
    CONTROLLER_RISKS,
    CONTROLLER_RULES,
    RETIRED_SERVER_FLAGS,
    secure_listener,
    unreachable_probes,
)
from podpatch.programs.profile import FlagFinding, Profile
from podpatch.programs.values import Flags, last

_KUBEADM_KUBECONFIG = "/etc/kubernetes/scheduler.conf"


def _configuration(file: Mapping[str, Any], flags: Flags) -> Iterator[FlagFinding]:
    connection = file.get("clientConnection")
    if not (isinstance(connection, dict) and connection.get("kubeconfig")) and not last(flags, "master"):
        cause = "has no clientConnection.kubeconfig, and --config makes kube-scheduler ignore --kubeconfig, so it exits"
        kubeconfig = last(flags, "kubeconfig", _KUBEADM_KUBECONFIG)
        yield FlagFinding(("config",), cause, f"Add `clientConnection: {{kubeconfig: {kubeconfig}}}`.", error=False)


PROFILE = Profile(
    program="kube-scheduler",
    rules=CONTROLLER_RULES,
    risk_rules=(unreachable_probes,),
    risks=CONTROLLER_RISKS,
    file_rules={"config": _configuration},
    retired_flags=RETIRED_SERVER_FLAGS,
    node_address_flags=("bind-address",),
    listeners=secure_listener(10259),
    kubeadm_flags={"kubeconfig": _KUBEADM_KUBECONFIG},
)
