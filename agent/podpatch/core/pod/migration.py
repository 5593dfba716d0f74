"""Reading node state that release 0.1 wrote, which has no owners and keeps an attempt in one flat `trial`."""

import base64
from typing import Any

from podpatch.core.pod.changes import parse, profiles_in
from podpatch.core.pod.state import Owner

_RENAMED = {"minted": "new_uid", "unwell_before": "unhealthy_before"}


def migrate(node: dict[str, Any]) -> dict[str, Any]:
    """Takes and returns the decoded JSON. State in the present shape passes through unchanged."""
    pods = {}
    for name, pod in node.get("pods", {}).items():
        phase = {"phase": _phase(pod["trial"])} if pod.get("trial") else {}
        pods[name] = {**pod, "owner": pod.get("owner") or _owner(node, pod), **phase}
    return {**node, "pods": pods}


def _owner(node: dict[str, Any], pod: dict[str, Any]) -> Owner:
    # Only the DaemonSet's agent caches labels. In 0.1 it never patched etcd or the API server,
    # so those pods are a local command's, and the DaemonSet must not revert them.
    base = parse(base64.b64decode(pod["base"]), pod["file"])
    is_local = node.get("labels") is None or any(profile.one_node_at_a_time for profile in profiles_in(base))
    return Owner.LOCAL if is_local else Owner.DAEMONSET


def _phase(trial: dict[str, Any]) -> dict[str, Any]:
    attempt = {_RENAMED.get(key, key): value for key, value in trial.items()}
    attempt["checks"] = [trial["url"]] if trial["url"] else []
    if trial.get("started") is None:
        return {"type": "Starting", "attempt": attempt, "old_stopped": trial.get("old_ended")}
    if trial.get("working_since") is None:
        return {"type": "Checking", "attempt": attempt, "since": trial["started"]}
    return {"type": "Soaking", "attempt": attempt, "since": trial["working_since"], "restarts": trial["restarts"]}
