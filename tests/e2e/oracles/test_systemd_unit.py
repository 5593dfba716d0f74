"""The example unit, as systemd reads it. test_control_plane.py runs its command line on a node."""

from tests.e2e.harness.shell import PODPATCH, REPOSITORY, run
from tests.e2e.harness.tools import require_root

UNIT = REPOSITORY / "examples/deploy/podpatch.service"


def test_systemd_finds_nothing_wrong_with_the_unit(tools):
    require_root("to put podpatch where systemd looks for it")
    script = 'mount -t tmpfs tmpfs /usr/local/sbin; ln -s "$1" /usr/local/sbin; "$2" verify "$3"'

    result = run("unshare", "--mount", "sh", "-ec", script, "sh", PODPATCH, tools.path("systemd-analyze"), UNIT)

    assert "podpatch" not in result.stdout + result.stderr
