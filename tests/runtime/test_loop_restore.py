"""Going back to the provider's exact bytes without the kubelet's usual gap."""

import re

import pytest

from podpatch.core.cluster_view import Switch
from tests.runtime.kubelet import BACKOFF_SECONDS
from tests.runtime.world import FASTER, STOCK, Killed

TEN = "--iptables-min-sync-period=10s"
WITH_OWN_UID = STOCK.replace(b"metadata:\n", b"metadata:\n  uid: 11111111-2222-4333-8444-555555555555\n", 1)


def go_back(world, how="revert"):
    if how == "revert":
        world.order(switch=Switch.REVERT)
    else:
        world.sources = ()
    return world.until(lambda: world.runs(TEN))


@pytest.mark.parametrize(("how", "state"), [("revert", "reverted"), ("no patch", "unpatched")])
def test_the_providers_pod_is_handed_over_to_and_stays_when_its_exact_bytes_are_written(patched, how, state):
    assert go_back(patched, how) < 2
    assert (patched.settle(), patched.manifest.read_bytes()) == (state, STOCK)
    assert (patched.runs(TEN), len(patched.kubelet.starts)) == (True, 3)


def test_a_uid_that_the_kubelet_no_longer_derives_costs_the_usual_gap_and_is_no_early_success(patched):
    patched.kubelet.version = 2
    patched.sources = ()
    assert patched.settle() == "unpatched"
    assert (patched.runs(TEN), patched.manifest.read_bytes()) == (True, STOCK)


def test_a_base_whose_uid_was_never_seen_goes_back_the_plain_way(patched):
    patched.edit("--v=2", "--v=5")
    patched.settle()
    assert go_back(patched) >= BACKOFF_SECONDS
    assert (patched.settle(), patched.manifest.read_bytes()) == ("reverted", STOCK.replace(b"--v=2", b"--v=5"))


def test_a_stopped_kubelet_still_gets_the_exact_bytes_and_its_old_pod_is_no_success(patched):
    patched.kubelet.stopped = True
    patched.order(switch=Switch.REVERT)
    patched.until(lambda: patched.manifest.read_bytes() == STOCK, limit=60)
    patched.run(10)
    assert patched.pod.state == "applying"


@pytest.mark.parametrize("power_loss", [False, True])
@pytest.mark.parametrize("operation", range(0, 20, 2))
def test_a_kill_at_any_point_still_ends_on_the_exact_bytes(patched, operation, power_loss):
    patched.disk.operations_left = operation
    with pytest.raises(Killed):
        patched.settle(())
    patched.reboot() if power_loss else patched.restart_agent()
    assert patched.settle() == "unpatched"
    assert (patched.runs(TEN), patched.manifest.read_bytes()) == (True, STOCK)


def test_new_patches_in_the_middle_of_it_are_applied_to_the_real_base(patched):
    patched.sources = ()
    patched.until(lambda: "=10s" in patched.text)
    assert patched.settle(FASTER) == "patched"
    assert patched.stored["kube-proxy"].base == STOCK


@pytest.mark.parametrize(("sources", "state"), [((), "unpatched"), (FASTER, "patched")], ids=["no patch", "patch"])
@pytest.mark.parametrize("provider", [STOCK, WITH_OWN_UID], ids=["derived uid", "own uid"])
@pytest.mark.parametrize("deletes_uid", [False, True], ids=["uid line kept", "uid line deleted"])
def test_a_hand_edit_in_the_middle_of_it_is_kept(world, provider, deletes_uid, sources, state):
    world.write(provider)
    world.until(lambda: world.kubelet.works)
    world.settle(FASTER)
    world.sources = ()
    world.until(lambda: "=10s" in world.text)
    assert "nudge" in world.text
    text = re.sub(r" *uid: .*\n", "", world.text) if deletes_uid else world.text
    world.write(text.replace("--v=2", "--v=5").encode())
    assert world.settle(sources) == state
    assert world.runs("--v=5")
    world.settle(())
    assert world.manifest.read_bytes() == provider.replace(b"--v=2", b"--v=5")


def test_patches_never_become_the_base_when_an_edit_deletes_their_uid_and_revision(world):
    world.sources = FASTER
    world.until(lambda: "nudge" in world.text)
    world.write(re.sub(r" *(uid|podpatch/revision): .*\n", "", world.text).encode())
    world.run(2)
    assert (world.pod.state, world.stored["kube-proxy"].base) == ("unreadable", STOCK)
