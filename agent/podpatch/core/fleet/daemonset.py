"""What the installed DaemonSet says about podpatch's configuration."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from podpatch.names import NAME, STARTUP_TAINT

Json = Mapping[str, Any]


def agent_container(pod_spec: Json) -> Json:
    containers: Sequence[Json] = pod_spec["containers"]
    return next((it for it in containers if it["name"] == NAME), containers[0])


def agent_option(pod_spec: Json, name: str) -> str:
    """The value of one of the agent's options, or "". Of several, the agent takes the last."""
    args: Sequence[str] = agent_container(pod_spec).get("args", ())
    words = [part for arg in args for part in (arg.split("=", 1) if arg.startswith("--") else [arg])]
    return dict(pairwise(words)).get(name, "")


def startup_taint(pod_spec: Json) -> str:
    return agent_option(pod_spec, "--startup-taint") or STARTUP_TAINT
