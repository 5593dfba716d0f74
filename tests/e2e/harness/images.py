"""The images that nodes run. Nothing is pulled: they are built from this machine's programs and from the Dockerfile.

Importing them on every node would take longer than the rest of its boot. So they are unpacked once, into a containerd
store in the cache, and each node starts from a copy of that store which is mostly symbolic links.
"""

import re
import shutil
import time
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.e2e.harness.shell import REPOSITORY, locked, run
from tests.e2e.harness.tools import CACHE, DEBIAN_RELEASE, digest

AGENT = "localhost/podpatch:e2e"
AGENT_SPARE = "localhost/podpatch:spare"  # the same image, which even a node without AGENT has
BUSYBOX = "localhost/busybox:e2e"  # sh, httpd, wget, sed, ...
PAUSE = "localhost/pause:e2e"
PYTHON = f"localhost/python:{DEBIAN_RELEASE}"  # the Dockerfile's first stage: Debian with Python and pip

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
DEBIAN_RECIPE = [
    *("mmdebstrap", "--quiet", "--variant=apt"),
    *(f"--dpkgopt=path-exclude=/usr/share/{unread}/*" for unread in ("doc", "info", "locale", "man")),
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    f"--customize-hook=upload {CERTIFICATES} /etc/machine.crt",  # pip trusts what this machine trusts
    DEBIAN_RELEASE,
]
PAUSE_SOURCE = """
#include <signal.h>
#include <unistd.h>
static void stop(int number) { _exit(0); }
int main(void) { signal(SIGTERM, stop); signal(SIGCHLD, SIG_IGN); for (;;) pause(); }
"""
IMPORT_SCRIPT = f"""
set -e; store=$1; shift
mount -t tmpfs tmpfs /run
echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' > /run/config.toml
containerd --config /run/config.toml --root "$store" --log-level error &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.05; done
for archive; do ctr --namespace k8s.io images import "$archive"; done
if ctr --namespace k8s.io images list --quiet | grep -qx {AGENT}; then
  ctr --namespace k8s.io images tag {AGENT} {AGENT_SPARE}
fi
kill $!; wait
"""
BLOBS = Path("io.containerd.content.v1.content/blobs/sha256")
RUNTIME_SOURCES = ("Dockerfile", ".dockerignore", "requirements/runtime.txt", "tools/image_root.py")
UNUSED_SECONDS = 3 * 3600


class Images:
    def __init__(self, tools):
        self._tools = tools
        self.agent, self.agent_spare, self.busybox, self.python = AGENT, AGENT_SPARE, BUSYBOX, PYTHON
        self.kube_proxy = f"localhost/kube-proxy:{tools.version}"
        self.kube_scheduler = f"localhost/kube-scheduler:{tools.version}"
        self.kubectl = f"localhost/kubectl:{tools.version}"

    @property
    def store(self):
        """A containerd root folder with every image, the agent's as the checkout now has it."""
        return self._stores[1]

    @property
    def store_without_agent(self):
        return self._stores[0]

    @cached_property
    def _stores(self):
        self._tools.install_from_debian()
        context = _build_context()
        stores = self._tools.folder / "stores"
        recipe = [Path(__file__).read_bytes(), context["Dockerfile"], _debian_name(), self._tools.version]
        stock, store = (
            stores / f"stock-{digest(recipe)}",
            stores / f"agent-{digest([recipe, sorted(context.items())])}",
        )
        with locked(CACHE / "images.lock"):
            stores.mkdir(exist_ok=True)
            if not stock.exists():
                _make_store(stock, None, [*self._build_stock(), _build(context, "python", PYTHON)])
            if not store.exists():
                _make_store(store, stock, [_build_agent(context)])
            store.touch()
            stock.touch()  # after `store`, so that it outlasts all that link to it
            for old in stores.iterdir():
                if old.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    shutil.rmtree(old)
        return stock, store

    def agent_megabytes(self):
        """Unpacked. The agent's store holds only its own layers, and links to the other images'."""
        return sum(blob.stat().st_size for blob in (self.store / BLOBS).iterdir() if not blob.is_symlink()) / 1e6

    def save_agent(self, archive):
        """As a docker-archive, which `ctr images import` takes."""
        self._tools.install_from_debian()
        with locked(CACHE / "images.lock"):
            _buildah("push", "--quiet", _build_agent(_build_context()), f"docker-archive:{archive}:{AGENT}")

    def _build_stock(self):
        tool = self._tools.path
        firewall = [Path("/usr/sbin", name) for name in ("xtables-nft-multi", "conntrack", "nft")]
        firewall += Path("/usr/lib").glob("*-linux-gnu/xtables/*.so")
        with TemporaryDirectory(dir=CACHE) as folder:
            pause, busybox, proxy, scheduler, kubectl = (Path(folder, str(number)) for number in range(5))
            pause.mkdir()
            run("gcc", "-static", "-x", "c", "-o", pause / "pause", "-", input=PAUSE_SOURCE)
            _commit(PAUSE, pause, "--entrypoint", '["/pause"]')
            _commit(BUSYBOX, _small_root(busybox, []))
            _commit(self.kube_scheduler, _small_root(scheduler, [tool("kube-scheduler")]))
            _commit(self.kubectl, _small_root(kubectl, [tool("kubectl")]))
            _small_root(proxy, [tool("kube-proxy"), tool("kube-log-runner")], firewall)
            for name in ("iptables", "ip6tables"):
                for suffix in ("", "-save", "-restore"):
                    (proxy / "usr/sbin" / (name + suffix)).symlink_to("xtables-nft-multi")
            _commit(self.kube_proxy, proxy)
        return [PAUSE, BUSYBOX, self.kube_proxy, self.kube_scheduler, self.kubectl]


def copy_store(store, target):
    """Layers never change, so the copy links to them. Only containerd's two databases are really copied."""
    snapshots = Path("io.containerd.snapshotter.v1.overlayfs")
    for layers in (BLOBS, snapshots / "snapshots"):
        (target / layers).mkdir(parents=True)
        for layer in (store / layers).iterdir():
            (target / layers / layer.name).symlink_to(layer.resolve())
    for database in (Path("io.containerd.metadata.v1.bolt/meta.db"), snapshots / "metadata.db"):
        (target / database).parent.mkdir(exist_ok=True)
        shutil.copy(store / database, target / database)


def _make_store(store, parent, images):
    with TemporaryDirectory(dir=store.parent) as folder:
        root, archives = Path(folder, "root"), []
        if parent:
            copy_store(parent, root)
        for name in images:
            archives.append(Path(folder, f"{len(archives)}.tar"))
            _buildah("push", "--quiet", name, f"docker-archive:{archives[-1]}:{name}")
        alone = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        run(*alone, "sh", "-c", IMPORT_SCRIPT, "sh", root, *archives, timeout=600)
        root.rename(store)


def _build_context():
    files = [REPOSITORY / name for name in RUNTIME_SOURCES]
    files += (file for file in (REPOSITORY / "agent").rglob("*") if file.is_file() and file.suffix != ".pyc")
    return {str(file.relative_to(REPOSITORY)): file.read_bytes() for file in files}


def _build_agent(context):
    # With a name of its own, the slow stage outlasts the pruning.
    runtime = f"localhost/podpatch-runtime:{digest([_debian_name(), *(context[name] for name in RUNTIME_SOURCES)])}"
    if not _exists(runtime):
        _build(context, "runtime", runtime)
    _build(context, "", AGENT)
    _buildah("rm", "--all")  # a failed build leaves a container, and its image could not be pruned
    _buildah("rmi", "--prune")
    return AGENT


def _build(context, stage, name):
    # From a copy, so that the image is what was hashed even if someone edits the checkout meanwhile.
    with TemporaryDirectory(dir=CACHE) as folder:
        for file, data in context.items():
            Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, file).write_bytes(data)
        options = ["--layers", "--isolation=chroot", f"--build-arg=BASE={_build_debian()}", f"--target={stage}"]
        _buildah("build", *options, f"--tag={name}", folder)
    return name


def _build_debian():
    """Stands in for debian:slim, which also has apt and, of the documentation, only the licences."""
    name = _debian_name()
    if not _exists(name):
        with TemporaryDirectory(dir=CACHE) as folder:
            run(*DEBIAN_RECIPE, f"{folder}/root.tar", timeout=1800)
            _commit(name, f"{folder}/root.tar", "--env=PIP_CERT=/etc/machine.crt")
    return name


def _debian_name():
    return f"localhost/debian:{digest([DEBIAN_RECIPE, Path(CERTIFICATES).read_bytes()])}"


def _exists(image):
    return _buildah("inspect", "--type=image", image, check=False).returncode == 0


def _small_root(root, programs, files=()):
    """Busybox, `programs` on the PATH, `files` where this machine has them, and the libraries of both."""
    for folder in ("bin", "run", "tmp", "usr/local/bin"):
        (root / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")
    for program in programs:
        shutil.copy(program, root / "usr/local/bin")
    # ldd calls Go programs static, yet they need the loader. It names that for /bin/sh.
    libraries = re.findall(r"\s(/(?:usr/)?lib\S+) \(", run("ldd", "/bin/sh", *programs, *files, check=False).stdout)
    for file in {*map(str, files), *libraries}:
        run("cp", "--dereference", "--parents", file, root)
    return root


def _commit(name, root, *settings):
    container = _buildah("from", "scratch").stdout.strip()
    _buildah("add", "--quiet", container, root, "/")
    _buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", *settings, container)
    _buildah("commit", "--quiet", "--rm", container, name)


def _buildah(*arguments, **options):
    storage = [f"--root={CACHE}/buildah", f"--runroot={CACHE}/buildah-run", "--storage-driver=overlay"]
    # Its own mount namespace, or buildah would leave a mount behind in the machine's.
    return run("unshare", "--mount", "buildah", *storage, *arguments, timeout=1800, **options)
