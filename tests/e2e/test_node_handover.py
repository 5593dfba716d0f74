"""A change reaches the real kubelet without its usual gap, whoever else writes the manifest."""

import base64
import re

import pytest

from tests.e2e.harness.agent import crashing, patch, sync_every
from tests.e2e.harness.node import MANIFESTS, stock_manifest
from tests.e2e.harness.outages import Outages
from tests.e2e.harness.shell import PODPATCH, eventually
from tests.e2e.harness.workloads import web_service

pytestmark = pytest.mark.side_by_side

# Not a goal for speed, which benchmarks/ measures: a gap this long means that the kubelet backed off.
KUBELET_BACK_OFF = 10


def test_a_change_escapes_the_kubelets_back_off_and_is_made_once(node):
    with node.kube_proxy.outages() as outages:
        result = node.apply(sync_every("2s"))

    assert "kube-proxy: patched" in result.stdout
    assert node.kube_proxy.works_with("2s")
    assert sum(outages.lengths) < KUBELET_BACK_OFF
    written, started = node.manifest.stat(), node.kube_proxy.started()

    node.apply(sync_every("2s"))

    assert (node.manifest.stat().st_ino, node.manifest.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)
    assert node.kube_proxy.started() == started
    assert node.kube_proxy.starts() == 2


def test_a_file_reaches_the_container_exactly_and_as_quickly_and_a_new_text_does_too(cluster, node):
    def file_in_container():
        command = ["exec", f"kube-proxy-{node.name}", "--", "base64", "/etc/example/settings.conf"]
        return base64.b64decode(cluster.kubectl("-n", "kube-system", *command).stdout).decode()

    for text in ("first: $HOME $(HOME) $$ \"'\\n\n", "\n  second \u00e9\r\n\tno final newline"):
        with node.kube_proxy.outages() as outages:
            node.apply(patch(files={"/etc/example/settings.conf": text}, soak="0s"))

        assert sum(outages.lengths) < KUBELET_BACK_OFF
        assert eventually(file_in_container, every=0.5) == text


def test_a_value_arrives_as_typed_and_a_sync_is_seen_at_an_address_that_only_the_kubelet_knows(node):
    typed = "a$b $$c ${d} 'e';`f` & *"  # The kubelet expands variables, and then the shell does.
    env = [{"name": "NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}]
    merge = {"spec": {"containers": [{"name": "kube-proxy", "env": env}]}}
    flags = {"pod-interface-name-prefix": typed, "metrics-bind-address": "$(NODE_IP):10249"}

    result = node.apply(patch(merge=merge, flags=flags))

    assert f'FLAG: --pod-interface-name-prefix="{typed}"' in node.kube_proxy.log()
    assert "has synced its rules" in result.stdout
    assert node.get(f"http://{node.ip}:10249/proxyMode") == "iptables"


def test_five_drifts_in_a_row_are_no_crash_loop(node):
    node.start_agent(sync_every("2s"))
    node.wait_for("patched")

    for _ in range(5):
        with node.kube_proxy.outages() as outages:
            node.drift()
            eventually(lambda: node.kube_proxy.works_with("2s"))
        node.wait_for("patched")

        assert sum(outages.lengths) < KUBELET_BACK_OFF


def test_a_service_stays_reachable_through_a_change_and_a_rollback(cluster, node):
    url = web_service(cluster, on=node)
    # Don't poll the URL. A connection made before kube-proxy has a rule for it leaves a conntrack entry with no DNAT
    # for two minutes, and a later connection that gets the same source port fails.
    eventually(lambda: node.kube_proxy.has_endpoint_rule("default/web"))
    assert node.get(url) == f"{node.name}\n"

    with Outages(lambda: node.get(url)) as service, node.kube_proxy.outages() as proxy:
        node.apply(sync_every("2s"))
        assert node.apply(crashing(), check=False).returncode == 1

    assert len(proxy.lengths) >= 2
    assert service.answered > 0
    assert service.lengths == []


def test_a_manifest_with_a_uid_of_its_own_is_changed_and_gets_that_uid_back(cluster):
    """As RKE2 writes them. Under one uid, the kubelet would restart nothing for a changed flag."""
    own_uid = b"metadata:\n  uid: 0123456789abcdef0123456789abcdef\n"
    node = cluster.add_node(manifest=stock_manifest(cluster.images).replace(b"metadata:\n", own_uid))

    with node.kube_proxy.outages() as outages:
        node.apply(sync_every("2s"))

    assert node.kube_proxy.works_with("2s")
    assert sum(outages.lengths) < KUBELET_BACK_OFF

    node.podpatch("revert")

    assert node.manifest.read_bytes() == node.stock
    assert node.kube_proxy.works_with("10s")


def test_a_hand_edit_under_our_uid_takes_effect_outside_the_patch(node):
    node.start_agent(sync_every("2s"))
    node.wait_for("patched")
    edited = node.manifest.read_text().replace("-min-sync-period=2s", "-min-sync-period=7s")

    node.manifest.write_text(edited.replace("--cluster-cidr=10.78.0.0/16", "--cluster-cidr=10.78.0.0/17"))

    eventually(lambda: "10.78.0.0/17" in str(node.kube_proxy.configz()) and node.kube_proxy.works_with("2s"))
    node.wait_for("patched")


def test_revert_beside_a_running_agent_ends_on_the_providers_exact_bytes(node):
    node.start_agent(sync_every("2s"))
    node.wait_for("patched")
    assert node.kube_proxy.works_with("2s")

    with node.kube_proxy.outages() as outages:
        node.podpatch("revert")

    assert node.manifest.read_bytes() == node.stock
    assert node.kube_proxy.works_with("10s")
    assert sum(outages.lengths) < KUBELET_BACK_OFF
    assert node.kube_proxy.starts() == 3
    assert [file.name for file in node.path(MANIFESTS).iterdir()] == [node.manifest.name]


def test_a_hand_edit_during_a_revert_takes_effect(node):
    node.start_agent(sync_every("2s"))
    node.wait_for("patched")
    node.stop_kubelet()  # so that the handover lasts long enough to edit the file
    node.start("revert", PODPATCH, "revert")
    eventually(lambda: "--iptables-min-sync-period=10s" in node.manifest.read_text())
    text = node.manifest.read_text()
    assert "podpatch/nudge" in text
    without_uid = re.sub(r" *uid: .*\n", "", text)  # as the comment on that line asks

    node.manifest.write_text(without_uid.replace("10.78.0.0/16", "10.78.0.0/17"))

    eventually(lambda: node.manifest.read_bytes() == node.stock.replace(b"10.78.0.0/16", b"10.78.0.0/17"))
    node.start_kubelet()
    eventually(lambda: "10.78.0.0/17" in str(node.kube_proxy.configz()) and node.kube_proxy.works_with("10s"))
    node.wait_for("reverted")
