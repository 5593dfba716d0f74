"""The real programs that tests run, installed when first asked for. A missing one is a failure, never a skip."""

import hashlib
import os
import shutil
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.e2e.harness.shell import locked, run

NEWEST_KUBERNETES = "1.34"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podpatch-e2e"

CONDA_PACKAGES = ["go-yq", "kubernetes-helm", "kustomize"]
# The source of etcd and of the agent's Python, whichever release this machine runs. conda-forge's etcd is 3.4.
DEBIAN_RELEASE = "trixie"
# A file that shows that the package is there, and the package.
DEBIAN_PACKAGES = {
    "/bin/busybox": "busybox-static",
    "/bin/ps": "procps",
    "/usr/bin/buildah": "buildah",
    "/usr/bin/chromedriver": "chromium-driver",
    "/usr/bin/chromium": "chromium",
    "/usr/bin/containerd": "containerd",
    "/usr/bin/curl": "curl",
    "/usr/bin/gcc": "gcc",
    "/usr/bin/inotifywait": "inotify-tools",
    "/usr/bin/mmdebstrap": "mmdebstrap",
    "/usr/bin/openssl": "openssl",
    "/usr/bin/systemd-analyze": "systemd",
    "/usr/include/unistd.h": "libc6-dev",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "/usr/sbin/conntrack": "conntrack",
    "/sbin/ip": "iproute2",
    "/usr/sbin/nft": "nftables",
    "/usr/sbin/runc": "runc",
    "/usr/sbin/xtables-nft-multi": "iptables",
}


class CannotRun(Exception):
    """This machine lacks something that the harness can't install."""


def require_root(why):
    if os.geteuid() != 0:
        raise CannotRun(f"The end-to-end tests need root {why}. Run `sudo -E make e2e`, best in a virtual machine.")


class Tools:
    def __init__(self, kubernetes=""):
        self.kubernetes = kubernetes or os.environ.get("K8S") or NEWEST_KUBERNETES
        self.folder = CACHE / f"kubernetes-{self.kubernetes}"

    def path(self, program):
        """Of kubectl, kubeadm, kube-proxy, helm, kustomize, yq, prometheus, promtool, chromium, inotifywait, ..."""
        if program in ("prometheus", "promtool"):
            return self._prometheus / "usr/bin" / program
        for file in map(Path, DEBIAN_PACKAGES):
            if file.name == program:
                self.install_from_debian()
                return file
        if not (self.bin / program).exists():
            raise CannotRun(f"The harness installs no '{program}'. Add its package to {__file__}.")
        return self.bin / program

    def install_all(self):
        """For before a test enters a network with no route out."""
        for program in ("kubectl", "prometheus", "containerd"):
            self.path(program)

    @cached_property
    def bin(self):
        """The folder of the programs from conda-forge, and of etcd."""
        packages = [f"kubernetes-{part}={self.kubernetes}" for part in ("client", "node", "server")] + CONDA_PACKAGES
        prefix = self.folder / f"programs-{digest([packages, DEBIAN_RELEASE])}"
        with locked(self.folder / "lock"):
            if not (prefix / "installed").exists():
                if not shutil.which("micromamba"):
                    raise CannotRun(
                        "The end-to-end tests install Kubernetes with micromamba, which is not on the PATH. "
                        "Install it as https://mamba.readthedocs.io describes."
                    )
                shutil.rmtree(prefix, ignore_errors=True)
                channel = ["--override-channels", "--channel", "conda-forge"]
                run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages, timeout=1800)
                self._unpack_etcd(prefix / "bin")
                (prefix / "installed").touch()
        return prefix / "bin"

    @cached_property
    def version(self):
        """Kubernetes' whole version, such as v1.34.3."""
        return run(self.path("kube-proxy"), "--version").stdout.split()[-1].partition("-")[0]

    @cached_property
    def _prometheus(self):
        """Debian's package, only unpacked: installing it would start a server on the machine."""
        root = CACHE / "prometheus"
        with locked(CACHE / "debian.lock"):
            if not root.exists():
                with TemporaryDirectory(dir=CACHE) as folder:
                    _apt("update", check=False)
                    _apt("download", "prometheus", cwd=folder)
                    _apt("download", "promtool", cwd=folder, check=False)  # A package of its own from Debian 13.
                    for package in Path(folder).glob("*.deb"):
                        run("dpkg-deb", "--extract", package, Path(folder, "root"))
                    Path(folder, "root").rename(root)
        return root

    def _unpack_etcd(self, into):
        with TemporaryDirectory(dir=CACHE) as root:
            packages = "--include=etcd-server,etcd-client"
            run(self.path("mmdebstrap"), "--quiet", "--variant=extract", packages, DEBIAN_RELEASE, root, timeout=1800)
            for program in ("etcd", "etcdctl", "etcdutl"):
                shutil.copy(Path(root, "usr/bin", program), into)

    def install_from_debian(self):
        with locked(CACHE / "debian.lock"):
            missing = [package for file, package in DEBIAN_PACKAGES.items() if not Path(file).exists()]
            if not missing:
                return
            require_root(f"to install {', '.join(missing)}")
            _apt("update", check=False)  # Some other source may be out of reach.
            _apt("install", "--no-install-recommends", *missing)


def digest(value):
    """For the name of what is cached, so that checkouts that differ can share the cache."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _apt(*arguments, **options):
    if not shutil.which("apt-get"):
        raise CannotRun("The end-to-end tests install programs with apt-get, and so need Debian.")
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run("apt-get", "--yes", "-o", "DPkg::Lock::Timeout=600", *arguments, env=environment, timeout=1800, **options)
