"""What the command line tells an agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from podpatch.core.pod.state import Owner


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    manifests: Path
    state: Path
    logs: Path
    pod_logs: Path | None = None  # the kubelet's podLogsDir, unless it is `pods` in `logs`
    owner: Owner = Owner.LOCAL
    labels: Mapping[str, str] | None = None
    verify: bool = True
    max_repairs: int = 10
    retry: bool = False
    force: bool = False
