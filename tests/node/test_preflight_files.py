import subprocess
import sys

import pytest

from podpatch.manifest.pod import read_manifest
from podpatch.node.folder import Folder
from tests.e2e.harness.shell import REPOSITORY, eventually
from tests.patch.samples import API_SERVER

POD = read_manifest(API_SERVER.data, "podpatch-preflight-1.json")
HOLDER = """
import pathlib, sys
from tests.node.test_preflight_files import POD, Folder
folder = Folder(pathlib.Path(sys.argv[1]))
folder.preflights.put(POD, with_janitor=sys.argv[2] == "True")
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("with_janitor", [True, False])
def test_the_file_stays_while_its_writer_lives_and_goes_after_a_kill(tmp_path, with_janitor):
    other, command = Folder(tmp_path), [sys.executable, "-c", HOLDER, tmp_path, str(with_janitor)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=REPOSITORY) as holder:
        holder.stdout.readline()
        other.preflights.remove_orphans()
        assert [(it.name, it.stat().st_mode & 0o777) for it in tmp_path.iterdir()] == [(POD.file, 0o600)]
        assert other.scan() == {}
        holder.kill()
    if not with_janitor:
        other.preflights.remove_orphans()
    eventually(lambda: not list(tmp_path.iterdir()))
