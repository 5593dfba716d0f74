"""The options of `podpatch daemonset`, other than the patches. Each has a chart value."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from podpatch import __version__
from podpatch.names import PORT, STARTUP_TAINT

# No registry can ever answer under .invalid, so a forgotten --image can't run a stranger's program as root.
UNNAMED_IMAGE = f"registry.invalid/podpatch:{__version__}"


@dataclass(frozen=True, kw_only=True)
class InstallSettings:
    image: str = UNNAMED_IMAGE
    pull_secrets: tuple[str, ...] = ()
    node_selector: Mapping[str, str] = field(default_factory=dict)
    max_unavailable: int | str = "10%"
    port: int = PORT
    spread: str = "30s"
    stages: tuple[str, ...] = ()
    bake: str = ""
    windows: tuple[str, ...] = ()
    canary_nodes: str = ""
    api_server: str = ""
    pod_logs: str = ""
    startup_taint: str = STARTUP_TAINT
    privileged: bool = False
    relay: bool = False
    relay_only: bool = False
    relay_allow: tuple[str, ...] = ()
    monitor: str = ""  # PodMonitor, PodMonitoring, or none
