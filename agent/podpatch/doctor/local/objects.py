"""What doctor read from a node. For a file that may hold a credential, that is only its name, mode and owner."""

from typing import NamedTuple

from podpatch.doctor.finding import ReadFailure


class FileInfo(NamedTuple):
    path: str  # as the process was given it
    host_path: str = ""  # the same file as the host sees it; empty if the host has no path to it
    mode: int | None = None  # of the file at the end of any links; None if there is no such file
    uid: int = 0
    gid: int = 0
    linked: bool = False  # whether `path` goes through a symlink

    @property
    def too_open(self) -> bool:
        return bool((self.mode or 0) & ~0o600)

    @property
    def not_root_owned(self) -> bool:
        return bool(self.uid or self.gid)

    @property
    def permissions(self) -> str:
        owner = ":".join(str(number or "root") for number in (self.uid, self.gid))
        of_what = ", of the file itself (a link to it always shows 777)" if self.linked else ""
        return f"mode {self.mode:04o}, owner {owner}{of_what}"


class ProxyInfo(NamedTuple):
    pid: int
    flags: dict[str, list[str]]
    as_root: bool = True
    config: FileInfo | None = None
    kubeconfig: FileInfo | None = None  # the one in use: from the --config file if there is one, else from the flag
    pod: tuple[str, str] | None = None  # namespace and name, if the path of a volume shows them


class KubeletInfo(NamedTuple):
    pid: int
    static_pod_path: str  # empty if it has none
    set_by: str  # the flag or the config file that sets static_pod_path, in words
    manifests: dict[FileInfo, bytes]  # in name order
    pod_logs_dir: str = ""  # empty if its configuration does not set one


class NodeSurvey(NamedTuple):
    proxies: tuple[ProxyInfo, ...] = ()
    kubelet: KubeletInfo | None = None
    k3s: bool = False
    unseen: tuple[ReadFailure, ...] = ()
