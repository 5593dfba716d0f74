"""`podpatch demo`: runs the real commands in a temporary folder, and checks the result of each step."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import IO

import click

from podpatch.cli import node_options
from podpatch.errors import Refusal

FOLDERS = ("--manifests", "manifests", "--state", "state", "--no-verify")
PATCHED = b"--iptables-min-sync-period=2s"
TIMEOUT_SECONDS = 60


@click.command()
def demo() -> None:
    """Watch the agent work in a temporary folder. Needs no cluster.

    \b
    Example:
      podpatch demo
    """
    node_options.require_linux()
    with tempfile.TemporaryDirectory(prefix="podpatch-demo-") as name:
        folder, samples = Path(name), files("podpatch.cli") / "demo_files"
        manifest = folder / "manifests/kube-proxy.manifest"
        manifest.parent.mkdir()
        manifest.write_bytes(original := (samples / manifest.name).read_bytes())
        (folder / "faster-sync.yaml").write_bytes((samples / "faster-sync.yaml").read_bytes())

        _heading("1. A patch, and what it would change")
        click.echo((folder / "faster-sync.yaml").read_text())
        _start(folder, "diff", "-p", "faster-sync.yaml", "manifests/kube-proxy.manifest").wait()

        _heading("2. The agent patches the file (--no-verify, since no kubelet is here to run the pod)")
        with (
            (folder / "agent.log").open("w+") as log,
            _start(folder, "run", "-p", "faster-sync.yaml", *FOLDERS, log=log) as agent,
        ):
            try:
                _show_when(manifest, lambda data: PATCHED in data, agent)
                _heading("3. Drift: the provider puts its own file back, and the agent repairs it")
                _show(original)
                manifest.write_bytes(original)
                _show_when(manifest, lambda data: PATCHED in data, agent)

                _heading("4. Revert restores the provider's file")
                _start(folder, "revert", *FOLDERS).wait()
                _show_when(manifest, lambda data: data == original, agent)
                click.echo("The file is the original, byte for byte.")
            except Refusal:
                log.seek(0)
                shutil.copyfileobj(log, sys.stderr)
                raise
            finally:
                agent.terminate()


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=None if os.environ.get("NO_COLOR") else True)


def _start(folder: Path, *arguments: str, log: IO[str] | None = None) -> subprocess.Popen[bytes]:
    click.echo(f"$ podpatch {' '.join(arguments)}")
    return subprocess.Popen([sys.executable, "-m", "podpatch", *arguments], cwd=folder, stderr=log or subprocess.STDOUT)


def _show_when(manifest: Path, is_right: Callable[[bytes], bool], agent: subprocess.Popen[bytes]) -> None:
    """Waits until the agent has written the expected manifest, and prints the flag that it has then."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_right(data := manifest.read_bytes()):
        if agent.poll() is not None or time.monotonic() > deadline:
            raise Refusal("the agent did not change the manifest as expected", "Its log is above.")
        time.sleep(0.005)
    _show(data)


def _show(manifest: bytes) -> None:
    click.echo(f"on disk: {' '.join(re.findall('--iptables-min-sync-period=[0-9a-z]+', manifest.decode()))}")
