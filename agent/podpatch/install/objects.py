"""The YAML that installs podpatch. Its one source is templates/, which `make generate` also copies into the chart."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

from podpatch.install.packing import pack
from podpatch.install.settings import InstallSettings
from podpatch.install.template import render
from podpatch.names import NAME, NAME_LABEL, STARTUP_TAINT
from podpatch.patch.source import Source

_HEADING = """\
# Printed by `podpatch daemonset`, for `kubectl apply`. The image and the patches are in the DaemonSet, below.
# Deleting these objects reverts nothing: `podpatch uninstall` does.
"""
# In the order of creation: the admission policies exist before the agents have rights, and both before any pod.
_TEMPLATES = ("namespace", "quota", "policy", "rbac", "daemonset", "monitors")
_LABELS = {NAME_LABEL: NAME}


def install_yaml(sources: Sequence[Source], settings: InstallSettings) -> str:
    values = _values(sources, settings)
    texts = ((files(__package__) / "templates" / f"{name}.yaml").read_text("utf-8") for name in _TEMPLATES)
    return _HEADING + "".join(render(text, values) for text in texts).removeprefix("---\n")


def install_objects(sources: Sequence[Source], settings: InstallSettings) -> list[dict[str, Any]]:
    return list(YAML(typ="safe", pure=True).load_all(install_yaml(sources, settings)))


def _values(sources: Sequence[Source], settings: InstallSettings) -> dict[str, Any]:
    """What the templates read as `$values`. chart/templates/_values.tpl builds the same from the chart's values."""
    relay = settings.relay or settings.relay_only
    jobs = [{"name": "podpatch", "path": "/metrics"}] if not settings.relay_only else []
    jobs += [{"name": "kube-proxy", "path": "/kube-proxy/metrics"}] if relay else []
    return {
        "image": settings.image,
        "pullSecrets": settings.pull_secrets,
        "packedPatches": _literal_block(pack(sources)),
        "nodeSelector": {**settings.node_selector, "kubernetes.io/os": "linux"},
        "maxUnavailable": settings.max_unavailable,
        "spread": settings.spread,
        "stages": settings.stages,
        "bake": settings.bake,
        "windows": settings.windows,
        "canaryNodes": settings.canary_nodes,
        "port": settings.port,
        "apiServer": settings.api_server,
        "podLogs": settings.pod_logs,
        "startupTaint": settings.startup_taint,
        "customStartupTaint": settings.startup_taint != STARTUP_TAINT,
        "privileged": settings.privileged,
        "relay": {"enabled": settings.relay, "only": settings.relay_only, "allow": settings.relay_allow},
        "podMonitors": jobs if settings.monitor == "PodMonitor" else [],
        "podMonitorings": jobs if settings.monitor == "PodMonitoring" else [],
        # Only the chart has settings for these.
        "namespace": {"create": True},
        "monitorLabels": _LABELS,
        "podLabels": _LABELS,
        "priorityClassName": "" if settings.relay_only else "system-node-critical",
        "affinity": {},
        "nodeSelectorTerms": [{}],
    }


def _literal_block(text: str) -> str:
    """The text as a YAML value, indented for its place in the DaemonSet."""
    if not text:
        return '""'
    header = "|+" if text.endswith("\n\n") else "|"
    # textwrap.indent would skip a line of only spaces, which must arrive unchanged too.
    return "\n".join([header, *(" " * 12 + line if line else "" for line in text.removesuffix("\n").split("\n"))])
