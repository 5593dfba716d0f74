"""Reads a node: the running kube-proxy and kubelet, and the files that they name. A kubeconfig is never opened."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from podpatch.doctor.finding import ReadFailure
from podpatch.doctor.local.objects import FileInfo, KubeletInfo, NodeSurvey, ProxyInfo
from podpatch.doctor.local.process_root import MountEntry, ProcessRoot, other_paths, parse_mounts
from podpatch.errors import Refusal
from podpatch.manifest.pod import first_document
from podpatch.patch.fields import get
from podpatch.patch.flags import read_flags
from podpatch.programs.values import last

PROC = Path("/proc")
DEBUG_ROOT = Path("/host")  # where `kubectl debug node` mounts the host


class Process(NamedTuple):
    pid: int
    program: str
    args: list[str]
    folder: Path  # /proc/PID

    @property
    def root(self) -> ProcessRoot:
        return ProcessRoot(self.folder / "root")

    def text(self, name: str) -> str:
        return os.fsdecode((self.folder / name).read_bytes())

    def status(self, field: str) -> list[str]:
        found = re.search(rf"^{field}:(.*)", self.text("status"), re.MULTILINE)
        return found[1].split() if found else []

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else str((self.folder / "cwd").readlink() / path)

    def flags(self) -> dict[str, list[str]]:
        return read_flags({"name": self.program, "command": [self.program, *self.args]}, self.program)


def host_root() -> Path:
    return DEBUG_ROOT if DEBUG_ROOT.is_mount() and (DEBUG_ROOT / "etc").is_dir() else Path("/")


def survey(proc: Path, root: Path) -> NodeSurvey:
    if not (proc / "1").is_dir() and not (proc / "self").is_dir():
        raise Refusal(f"there is no {proc} here", "Run --local on a Linux node, or from `kubectl debug node`.")
    return _NodeReader(proc, ProcessRoot(root)).survey()


class _NodeReader:
    def __init__(self, proc: Path, host: ProcessRoot) -> None:
        self.proc = proc
        self.host = host
        self.unseen: list[ReadFailure] = []
        self.host_mounts: list[MountEntry] = []

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Records an error in the block as something that could not be read, so that the survey goes on."""
        try:
            yield
        except PermissionError:
            why = "permission denied. Run as root, or give `kubectl debug` --profile=sysadmin"
            self.unseen.append(ReadFailure(what, why))
        except OSError as error:
            self.unseen.append(ReadFailure(what, error.strerror or "can't be read"))
        except Refusal as refusal:  # its cause may quote the file, which could hold a credential
            self.unseen.append(ReadFailure(what, f"not understood{f' at line {refusal.line}' if refusal.line else ''}"))

    def survey(self) -> NodeSurvey:
        processes = list(self.processes())
        with self.reading("The host's mounts"):
            self.host_mounts = parse_mounts(os.fsdecode((self.proc / "1/mountinfo").read_bytes()))
        proxies, kubelet = [], None
        for process in processes:
            with self.reading(f"{process.program}, process {process.pid}"):
                if process.program == "kube-proxy":
                    proxies.append(self.proxy(process))
                elif process.program == "kubelet" and not kubelet and len(process.status("NSpid")) <= 1:
                    kubelet = self.kubelet(process)  # a process in a pod has a second PID, and is not the kubelet
        programs = {process.program for process in processes}
        k3s = any(re.fullmatch(r"k3s([- ](server|agent))?", program) for program in programs)
        if "kubelet" not in programs and not k3s:
            why = "no such process is visible. This is not a node, or is a container without the host's PID namespace"
            self.unseen.append(ReadFailure("The kubelet and its static pods", why))
        return NodeSurvey(tuple(proxies), kubelet, k3s, tuple(self.unseen))

    def processes(self) -> Iterator[Process]:
        for pid in sorted(int(entry.name) for entry in self.proc.iterdir() if entry.name.isdecimal()):
            folder = self.proc / str(pid)
            with suppress(OSError):  # it has just ended
                first, *args = os.fsdecode((folder / "cmdline").read_bytes()).removesuffix("\0").split("\0")
                program = first.rpartition("/")[2]
                if program == "hyperkube" and args:
                    program = {"proxy": "kube-proxy"}.get(args[0], args[0])
                    del args[0]
                yield Process(pid, program, args, folder)

    def proxy(self, process: Process) -> ProxyInfo:
        flags = process.flags()
        config = kubeconfig = None
        kubeconfig_path = last(flags, "kubeconfig")
        if config_path := last(flags, "config"):
            kubeconfig_path = ""  # the file overrides the flag, even if it names no kubeconfig
            with self.reading(f"kube-proxy's --config, {config_path}"):
                config = self.file(process, config_path)
                if config.mode is not None:
                    path = process.absolute(config_path)
                    kubeconfig_path = _setting(process.root, path, "clientConnection", "kubeconfig") or ""
        if kubeconfig_path:
            with self.reading(f"kube-proxy's kubeconfig, {kubeconfig_path}"):
                kubeconfig = self.file(process, kubeconfig_path)
        pod = next(filter(None, (self.pod_of(file) for file in (config, kubeconfig) if file)), None)
        return ProxyInfo(process.pid, flags, process.status("Uid")[:1] == ["0"], config, kubeconfig, pod)

    def file(self, process: Process, path: str) -> FileInfo:
        """Stats a file inside the process's container, and looks for the same inode on the host."""
        absolute = process.absolute(path)
        try:
            real, status = process.root.stat(absolute)
        except (FileNotFoundError, NotADirectoryError):
            process.root.stat("/")  # raises if it is the process that has gone
            return FileInfo(path)
        host_path = ""
        for candidate in other_paths(real, parse_mounts(process.text("mountinfo")), self.host_mounts):
            with suppress(OSError):
                if os.path.samestat(self.host.stat(candidate).status, status):
                    host_path = str(candidate)
                    break
        return _file(path, host_path, status, linked=real != PurePosixPath(absolute))

    def pod_of(self, file: FileInfo) -> tuple[str, str] | None:
        """The namespace and name of the pod whose volume holds the file, from its uid's folder in /var/log/pods."""
        if uid := re.search(r"/pods/([^/]+)/volumes/", file.host_path):
            with suppress(OSError):
                for name in self.host.listdir("/var/log/pods"):
                    if found := re.fullmatch(rf"([^_]+)_([^_]+)_{re.escape(uid[1])}", name):
                        return found[1], found[2]
        return None

    def kubelet(self, process: Process) -> KubeletInfo:
        # A kubelet in a container has its own root, but reading that needs more rights than the host's does.
        root = process.root if os.access(process.root.folder, os.R_OK) else self.host
        flags = process.flags()
        config = last(flags, "config") and process.absolute(last(flags, "config"))
        files = [PurePosixPath(config)] if config else []
        if drop_ins := last(flags, "config-dir"):
            files += _drop_ins(root, PurePosixPath(process.absolute(drop_ins)))
        path, set_by = "", "neither staticPodPath nor --pod-manifest-path is set"
        pod_logs_dir = ""
        for file in files:
            pod_logs_dir = _setting(root, file, "podLogsDir") or pod_logs_dir
            if (value := _setting(root, file, "staticPodPath")) is not None:
                path, set_by = value and str(file.parent / value), f"staticPodPath in {file}"
        if "pod-manifest-path" in flags:
            value = last(flags, "pod-manifest-path")
            path, set_by = value and process.absolute(value), "its flag --pod-manifest-path"
        manifests: dict[FileInfo, bytes] = {}
        if path:
            with self.reading(f"The manifests in {path}"), suppress(FileNotFoundError):
                manifests.update(self.manifests(root, PurePosixPath(path)))
        return KubeletInfo(process.pid, path, set_by, manifests, pod_logs_dir)

    def manifests(self, root: ProcessRoot, path: PurePosixPath) -> Iterator[tuple[FileInfo, bytes]]:
        """Reads the manifests that the kubelet would. Symlinks are resolved inside `root`."""
        is_folder = stat.S_ISDIR(root.stat(path).status.st_mode)
        files = [path]
        if is_folder:
            files = [path / name for name in root.listdir(path) if not name.startswith(".")]
        for file in files:
            with self.reading(f"The manifest {file}"), suppress(FileNotFoundError):
                real, status = root.stat(file)
                if stat.S_ISREG(status.st_mode):
                    yield _file(str(file), str(real), status, linked=real != file), root.read(file)


def _file(path: str, host_path: str, status: os.stat_result, *, linked: bool) -> FileInfo:
    return FileInfo(path, host_path, stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, linked)


def _setting(root: ProcessRoot, file: str | PurePosixPath, *path: str) -> str | None:
    """The string at this path of keys in a YAML config file, or None."""
    value = get(first_document(root.read(file), str(file)).value, *path)
    return value if isinstance(value, str) and "\0" not in value else None


def _drop_ins(root: ProcessRoot, folder: PurePosixPath) -> Iterator[PurePosixPath]:
    """The kubelet merges every .conf file below the folder, in name order, and enters no linked folder."""
    folder = root.stat(folder).path
    for path in (folder / name for name in root.listdir(folder)):
        with suppress(FileNotFoundError):
            real, status = root.stat(path)
            if stat.S_ISDIR(status.st_mode):
                yield from _drop_ins(root, path) if real == path else ()
            elif path.suffix == ".conf":
                yield path
