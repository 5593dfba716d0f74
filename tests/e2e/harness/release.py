"""The last release, from the repository's history, for upgrade tests and for figures to compare with."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.e2e.harness import images
from tests.e2e.harness.agent import patch_options
from tests.e2e.harness.cluster import with_brisk_probes
from tests.e2e.harness.shell import REPOSITORY, locked, run
from tests.e2e.harness.tools import CACHE

COMMIT = "71ce53a"
IMAGE = f"localhost/podpatch:{COMMIT}"
FOLDER = CACHE / f"release-{COMMIT}"
ARCHIVE = FOLDER / "image.tar"


def build(tools):
    """Once, from that release's own Dockerfile. It needs the machine's network, so call it before the cluster."""
    _ = images.Images(tools).store  # for the base image
    with locked(CACHE / "images.lock"), TemporaryDirectory(dir=CACHE) as temporary:
        if FOLDER.exists():
            return
        folder = Path(temporary, "release")
        folder.mkdir()
        run("git", "-C", REPOSITORY, "archive", f"--output={temporary}/source.tar", COMMIT)
        run("tar", "--extract", f"--file={temporary}/source.tar", cwd=folder)
        base = f"--build-arg=BASE={images.PYTHON}"
        images._buildah("build", "--layers", "--isolation=chroot", base, f"--tag={IMAGE}", folder)
        images._buildah("push", "--quiet", IMAGE, f"docker-archive:{folder / ARCHIVE.name}:{IMAGE}")
        folder.rename(FOLDER)


def import_image(node):
    node.run("ctr", "--namespace=k8s.io", "images", "import", ARCHIVE)


def podpatch(cluster, *arguments, **options):
    """That release's command line, on the libraries of this one."""
    __tracebackhide__ = True
    program = [sys.executable, "-c", "from podpatch.cli import main; main()"]
    return cluster.run(*program, *arguments, env={"PYTHONPATH": str(FOLDER / "agent")}, **options)


def install(cluster, patches, *options):
    """Like Cluster.install."""
    __tracebackhide__ = True
    with TemporaryDirectory() as folder:
        arguments = [*patch_options(patches, folder), f"--image={IMAGE}", "--spread=0s", *options]
        cluster.apply(with_brisk_probes(podpatch(cluster, "daemonset", *arguments).stdout))
