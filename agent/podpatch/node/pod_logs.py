"""A pod's starts and crashes, read from /var/log/pods. That needs no access to the runtime or to any secret."""

# Every pass lists these folders, also before a repair, and pathlib would take twice as long.
# ruff: noqa: PTH116, PTH208

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from podpatch.core.pod.ids import Uid
from podpatch.core.pod.observed import LogTail, PodInstance
from podpatch.manifest.pod import Manifest
from podpatch.names import LOGS_FOLDER

TAIL_BYTES = 32 * 1024
MAX_LINE = 400

_CONTAINER_LOG = re.compile(r"([0-9]+)\.log")
_RUNTIME_PREFIX = re.compile(r"^\S+ std(?:out|err) [FP] ")
_OWN_LOG = re.compile(r"""(?:>\s*|-log[-_]file=)["']?(/[\w./-]+)""")
_ERROR = re.compile(r"^[EF][0-9]{4} |\b(?:error|fatal|panic|failed)\b", re.IGNORECASE)
# klog's info and warning lines, indented lines that continue another, and an error that kube-proxy logs at every start.
_ROUTINE = re.compile(r'^(?:[IW][0-9]{4} |\s)|"level":"(?:info|warn)"|configuration may be incomplete or incorrect')
# How Go programs and shells say why they exit. Usage text, a stack trace or the next instance's lines may follow.
_FATAL = re.compile(
    r"^(?:F[0-9]{4} |Error: |panic: |fatal error: |flag provided but not defined|invalid value )"
    r'|"command failed"|"level":"(?:fatal|panic)"|^\S*sh: .*(?:not found|[Pp]ermission denied|[Ss]yntax error)'
)
# Any other complaint explains an exit only if nothing was logged after it.
_COMPLAINT = re.compile(
    rf"{_ERROR.pattern}|no such|not found|denied|invalid|unknown|unable|cannot|can't|exiting", re.IGNORECASE
)


class _ContainerLog(NamedTuple):
    restarts: int
    modified: float


class PodLogs:
    def __init__(self, path: Path, pods: Path | None = None) -> None:
        self.path = path
        self._pods = str(pods or path / "pods")

    def instances(self, manifest: Manifest) -> tuple[PodInstance, ...]:
        instances = []
        for folder, containers in self._folders(manifest).items():
            with suppress(OSError):  # the kubelet clears old folders
                latest = {name: log for name in containers if (log := _latest_log(f"{folder}/{name}"))}
                instances.append(
                    PodInstance(
                        uid=Uid(folder.rpartition("_")[2]),
                        started=all(container["name"] in latest for container in manifest.pod["spec"]["containers"]),
                        restarts=max((log.restarts for log in latest.values()), default=0),
                        logged=max((log.modified for log in latest.values()), default=0),
                    )
                )
        return tuple(sorted(instances, key=lambda instance: -instance.logged))

    def count(self) -> int:
        """The pods on this node, with those that have ended lately."""
        with suppress(OSError):
            return len(os.listdir(self._pods))
        return 0

    def lines(self, manifest: Manifest) -> list[str]:
        """The end of what a pod that runs only once has logged."""
        with suppress(OSError):
            logs = [log for folder in self._folders(manifest) for log in Path(folder).glob("*/[0-9]*.log")]
            return [_RUNTIME_PREFIX.sub("", line) for log in logs for line in _tail(log)]
        return []

    def own_log_size(self, manifest: Manifest) -> int:
        with suppress(OSError):
            return own.stat().st_size if (own := self._own_log(manifest)) else 0
        return 0

    def log_tail(self, manifest: Manifest, uid: str, own_log_from: int) -> LogTail:
        """Of this instance only: `own_log_from` is where its lines begin in a log file that all instances share."""
        logs: list[list[str]] = []
        with suppress(OSError):
            for folder in self._folders(manifest):
                if folder.endswith(f"_{uid}"):
                    # The container that restarted most comes last, and its newest log may still be empty.
                    files = sorted(Path(folder).glob("*/[0-9]*.log"), key=lambda log: (len(log.stem), log.stem))
                    logs += [[_RUNTIME_PREFIX.sub("", line) for line in _tail(file)] for file in files[-8:]]
        if own := self._own_log(manifest):
            logs.append(_tail(own, own_log_from))
        logs = [[line for line in log if line.strip()] for log in logs]
        lines = [line for log in logs for line in log if not _ROUTINE.search(line)]
        last_lines = [log[-1] for log in logs if log and not _ROUTINE.search(log[-1])]
        errors = [*filter(_ERROR.search, lines)]
        exits = [*filter(_FATAL.search, lines)] or [*filter(_COMPLAINT.search, last_lines)]
        return LogTail(_last_of(errors), _last_of(exits))

    def _folders(self, manifest: Manifest) -> dict[str, list[str]]:
        """The pod's log folders, each with the containers that have a folder in it.

        They are called NAMESPACE_NAME-NODE_UID, and the node's name is not always known here. So another pod whose name
        starts like this one's is told apart by its containers.
        """
        spec, prefix, folders = manifest.pod["spec"], f"{manifest.namespace}_{manifest.name}-", {}
        with suppress(OSError, KeyError, TypeError):
            own = {container["name"] for container in (*spec["containers"], *(spec.get("initContainers") or []))}
            for folder in (f"{self._pods}/{name}" for name in os.listdir(self._pods) if name.startswith(prefix)):
                with suppress(OSError):
                    containers = os.listdir(folder)
                    if not containers or own.intersection(containers):
                        folders[folder] = containers
        return folders

    def _own_log(self, manifest: Manifest) -> Path | None:
        """The file on the host that the command sends its output to, as GKE's and kops's kube-proxy do."""
        spec = manifest.pod["spec"]
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            volumes = {
                volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"] if volume.get("hostPath")
            }
            for container in spec["containers"]:
                command = " ".join([*(container.get("command") or []), *(container.get("args") or [])])
                for inside in map(PurePosixPath, _OWN_LOG.findall(command)):
                    for mount in container.get("volumeMounts") or []:
                        if mount["name"] in volumes and inside.is_relative_to(mount["mountPath"]):
                            host = PurePosixPath(volumes[mount["name"]]) / inside.relative_to(mount["mountPath"])
                            if host.is_relative_to(LOGS_FOLDER) and ".." not in host.parts:
                                return self.path / host.relative_to(LOGS_FOLDER)
        return None


def _last_of(lines: list[str]) -> str:
    return lines[-1].strip()[:MAX_LINE] if lines else ""


def _latest_log(folder: str) -> _ContainerLog | None:
    """A log is named for the container's restart count, and the older ones are soon deleted."""
    counts = [int(match[1]) for name in os.listdir(folder) if (match := _CONTAINER_LOG.fullmatch(name))]
    return _ContainerLog(max(counts), os.stat(f"{folder}/{max(counts)}.log").st_mtime) if counts else None


def _tail(path: Path, start: int = 0) -> list[str]:
    try:
        if not path.is_file():
            return []
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(start if start <= size else 0, size - TAIL_BYTES))
            return file.read(TAIL_BYTES).decode(errors="replace").splitlines()
    except OSError:
        return []
