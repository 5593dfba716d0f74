"""An earlier release, from the repository's history, for tests in which its agents share a cluster with ours."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

from podpatch.install.packing import pack
from podpatch.patch.source import Source
from tests.e2e.harness import images
from tests.e2e.harness.shell import REPOSITORY, locked, run
from tests.e2e.harness.tools import CACHE

COMMIT = "517aa38"
IMAGE = f"localhost/podpatch:{COMMIT}"


def image_archive():
    """Built once, from that release's own Dockerfile. It needs the machine's network, so call it before the cluster."""
    archive = CACHE / f"podpatch-{COMMIT}.tar"
    with locked(CACHE / "images.lock"), TemporaryDirectory(dir=CACHE) as folder:
        if not archive.exists():
            run("git", "-C", REPOSITORY, "archive", f"--output={folder}/source.tar", COMMIT)
            run("tar", "--extract", "--file=source.tar", cwd=folder)
            # The lock is complete. Left to resolve it, the base image's pip takes the newest of a package with extras.
            dockerfile = Path(folder, "Dockerfile")
            dockerfile.write_text(dockerfile.read_text().replace("--require-hashes", "--require-hashes --no-deps"))
            base = f"--build-arg=BASE={images.PYTHON}"
            images._buildah("build", "--layers", "--isolation=chroot", base, f"--tag={IMAGE}", folder)
            images._buildah("push", "--quiet", IMAGE, f"docker-archive:{folder}/image.tar:{IMAGE}")
            Path(folder, "image.tar").rename(archive)
    return archive


def objects(patch):
    """That release's daemonset.yaml, with one patch, no spread, and all agents replaced at once."""
    text = run("git", "-C", REPOSITORY, "show", f"{COMMIT}:daemonset.yaml").stdout
    patches = indent(pack([Source("patch.yaml", patch)]), " " * 12)
    text = re.sub(r"(?m)^ {12}--- # .*\n( {12}.*\n)+", lambda _: patches, text)
    return re.sub(r"image: \S+", f"image: {IMAGE}", text).replace("=30s", "=0s").replace('"10%"', '"100%"')
