"""A pod's starts and crashes, read from /var/log/pods. That needs no access to the runtime or to any secret."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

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


class PodLogs:
    def __init__(self, path: Path) -> None:
        self.path = path

    def instances(self, manifest: Manifest) -> tuple[PodInstance, ...]:
        instances = []
        for folder in self._folders(manifest):
            with suppress(OSError):  # the kubelet clears old folders
                latest = _latest_logs(folder)
                instances.append(
                    PodInstance(
                        uid=Uid(folder.name.rpartition("_")[2]),
                        started=all(it["name"] in latest for it in manifest.pod["spec"]["containers"]),
                        restarts=max((int(log.stem) for log in latest.values()), default=0),
                        logged=max((log.stat().st_mtime for log in latest.values()), default=0),
                    )
                )
        return tuple(sorted(instances, key=lambda it: -it.logged))

    def own_log_size(self, manifest: Manifest) -> int:
        with suppress(OSError):
            return own.stat().st_size if (own := self._own_log(manifest)) else 0
        return 0

    def log_tail(self, manifest: Manifest, uid: str, own_log_from: int) -> LogTail:
        """Of this instance only: `own_log_from` is where its lines begin in a log file that all instances share."""
        lines = []
        with suppress(OSError):
            for folder in self._folders(manifest):
                if folder.name.endswith(f"_{uid}"):
                    # The container that restarted most comes last, and its newest log may still be empty.
                    logs = sorted(folder.glob("*/[0-9]*.log"), key=lambda log: (len(log.stem), log.stem))
                    lines += [_RUNTIME_PREFIX.sub("", line) for log in logs[-8:] for line in _tail(log)]
        if own := self._own_log(manifest):
            lines += _tail(own, own_log_from)
        lines = [line for line in lines if line.strip()]
        # Indented lines continue another, and klog's info lines start with I and the month.
        errors = [line for line in lines if _ERROR.search(line) and not line.startswith((" ", "\t", "I0", "I1"))]
        return LogTail(*((found or [""])[-1].strip()[:MAX_LINE] for found in (errors, lines)))

    def _folders(self, manifest: Manifest) -> list[Path]:
        """They are called NAMESPACE_NAME-NODE_UID, and the node's name is not always known here."""
        prefix = f"{manifest.namespace}_{manifest.name}-"
        with suppress(OSError):
            names = [name for name in os.listdir(self.path / "pods") if name.startswith(prefix)]  # noqa: PTH208
            return [self.path / "pods" / name for name in names if _belongs_to(self.path / "pods" / name, manifest)]
        return []

    def _own_log(self, manifest: Manifest) -> Path | None:
        """The file on the host that the command sends its output to, as GKE's and kops's kube-proxy do."""
        spec = manifest.pod["spec"]
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            volumes = {it["name"]: it["hostPath"]["path"] for it in spec["volumes"] if it.get("hostPath")}
            for container in spec["containers"]:
                command = " ".join([*(container.get("command") or []), *(container.get("args") or [])])
                for inside in map(PurePosixPath, _OWN_LOG.findall(command)):
                    for mount in container.get("volumeMounts") or []:
                        if mount["name"] in volumes and inside.is_relative_to(mount["mountPath"]):
                            host = PurePosixPath(volumes[mount["name"]]) / inside.relative_to(mount["mountPath"])
                            if host.is_relative_to(LOGS_FOLDER) and ".." not in host.parts:
                                return self.path / host.relative_to(LOGS_FOLDER)
        return None


def _belongs_to(folder: Path, manifest: Manifest) -> bool:
    """Another pod whose name starts like this one's is told apart by its containers."""
    spec = manifest.pod["spec"]
    try:
        names = {it["name"] for it in (*spec["containers"], *(spec.get("initContainers") or []))}
        found = {path.name for path in folder.iterdir()}
    except (OSError, KeyError, TypeError):
        return False
    return not found or bool(found & names)


def _latest_logs(folder: Path) -> dict[str, Path]:
    """By container. A log is named for the container's restart count, and the older ones are soon deleted."""
    latest = {}
    for container in folder.iterdir():
        logs = [log for log in container.iterdir() if _CONTAINER_LOG.fullmatch(log.name)]
        if logs:
            latest[container.name] = max(logs, key=lambda log: int(log.stem))
    return latest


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
