"""With no check in the patch: what worked before a change to kube-proxy must work after it."""

import pytest

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.network import NodeNetwork, ServicePort
from tests.runtime.kubelet import NO_CLUSTER_IP, NO_HEALTHZ, NO_SERVICES
from tests.runtime.world import FASTER, STOCK, container_patch, patch

CANARY = ApprovalStatus.CANARY
NETWORK = NodeNetwork("node-1", ("10.128.0.7",), ("10.8.3.0/24",))
WEB, SHOP, DNS = ServicePort("a/web", 30080), ServicePort("b/shop", 30443), ServicePort("c/dns", 53, "10.96.0.10")
TWO = "--iptables-min-sync-period=2s"


def flag(text, skip="", more=""):
    name, value = text.removeprefix("--").split("=")
    return patch(f"flags: {{{name}: '{value}', {more}}}", health=f"skip: [{skip}]")


@pytest.fixture
def node(node):
    node.order(network=NETWORK, services=(WEB, SHOP, DNS), baking=True)
    node.kubelet.services_up = {WEB, SHOP, DNS}
    return node


@pytest.mark.parametrize(
    ("wrong", "right", "skip"),
    [
        ("--nodeport-addresses=192.168.50.0/24", "10.128.0.7", "nodeports"),
        ("--hostname-override=node-1.c.example.internal", "(node-1)", "hostname"),
        ("--cluster-cidr=10.8.0.0/24", "10.8.3.0/24", "cluster-cidr"),
    ],
)
def test_a_flag_that_does_not_fit_the_node_is_refused_with_both_values_unless_skipped(node, wrong, right, skip):
    assert (node.settle(flag(wrong)), node.pod.asks, node.manifest.read_bytes()) == ("refused", "", STOCK)
    assert all(text in node.pod.reason for text in (wrong, right, f"`health: {{skip: [{skip}]}}`"))
    node.grant(CANARY, flag(wrong, skip))
    assert (node.pod.state, node.runs(wrong)) == ("patched", True)


@pytest.mark.parametrize("wrong", ["--nodeport-addresses=192.168.50.0/24", NO_HEALTHZ])
def test_a_patch_that_passed_without_these_checks_stays_through_a_reboot_and_a_new_image(node, wrong):
    node.order(network=NodeNetwork())
    node.kubelet.is_being_deleted = True
    node.grant(CANARY, flag(wrong))
    node.order(network=NETWORK)
    node.kubelet.is_being_deleted = False
    node.reboot(new_etc=STOCK)
    node.run(5)
    assert (node.settle(), node.runs(wrong)) == ("patched", True)
    node.write(STOCK.replace(b"kube-proxy-amd64", b"kube-proxy-next").replace(b":v1.", b"-next:v1."))
    node.run(20)
    node.grant(CANARY)
    assert (node.pod.state, node.runs(wrong)) == ("patched", True)


@pytest.mark.parametrize(
    ("wrong", "skip", "words"),
    [(NO_HEALTHZ, "healthz", "port 10256"), (NO_CLUSTER_IP, "clusterips", "API server's ClusterIP")],
)
def test_what_the_old_instance_answered_must_be_answered_unless_skipped(node, wrong, skip, words):
    node.grant(CANARY, flag(wrong))
    assert (node.pod.state, words in node.pod.reason, f"[{skip}]" in node.pod.reason) == ("rolled-back", True, True)
    node.grant(CANARY, flag(wrong, skip))
    assert (node.pod.state, node.runs(wrong)) == ("patched", True)


@pytest.mark.parametrize("network", [NETWORK, NodeNetwork()])
@pytest.mark.parametrize(
    ("value", "skip", "state"),
    [("172.20.0.0/16", "", "rolled-back"), ("172.20.0.0/16", "cluster-cidr", "patched"), ("10.0.0.0/8", "", "patched")],
)
def test_a_pod_range_that_no_flag_shows_is_asked_of_the_running_pod(node, network, value, skip, state):
    node.order(network=network)
    merge = f"merge: {{spec: {{containers: [{{name: kube-proxy, env: [{{name: PODS, value: {value}}}]}}]}}}}"
    node.grant(CANARY, patch(f"flags: {{cluster-cidr: $(PODS)}}\n{merge}", health=f"skip: [{skip}]"))
    assert (node.pod.state, f"--cluster-cidr={value}" in node.pod.reason) == (state, state == "rolled-back")


def test_healthz_is_not_asked_of_a_node_that_the_autoscaler_begins_to_remove(node):
    node.approve(CANARY, FASTER)
    node.until(lambda: node.pod.trying)
    node.kubelet.is_being_deleted = True
    node.run(2)
    node.order(network=NodeNetwork(deleting=True))
    assert node.settle() == "patched"


def test_lost_traffic_counts_against_the_change_only_once_it_works_again(node):
    outcomes = []
    node.after_pass = lambda: outcomes.append((node.pod.outcome, node.runs(NO_SERVICES)))
    node.grant(CANARY, flag(NO_SERVICES))
    assert (node.pod.state, node.pod.outcome) == ("rolled-back", "broke-check")
    assert all(text in node.pod.reason for text in ("no NodePort", "a/web at port 30080", "skip: [nodeports]"))
    assert ((None, True) in outcomes, ("broke-check", True) in outcomes) == (True, False)

    node.grant(CANARY, flag(NO_SERVICES, "nodeports"))
    assert (node.pod.outcome, "no ClusterIP" in node.pod.reason) == ("broke-check", True)
    node.grant(CANARY, flag(NO_SERVICES, "nodeports, clusterips"))
    assert node.pod.state == "patched"


def test_an_agent_that_takes_over_still_compares_with_the_old_traffic(node):
    node.approve(CANARY, flag(NO_SERVICES))
    node.until(lambda: node.pod.trying)
    node.restart_agent()
    assert (node.settle(), node.pod.outcome) == ("rolled-back", "broke-check")


@pytest.mark.parametrize(("left", "starts"), [({SHOP, DNS}, 2), (set(), 4)])
def test_applications_that_go_down_during_the_change_are_not_blamed_on_it(node, left, starts):
    outcomes = set()
    node.after_pass = lambda: outcomes.add(node.pod.outcome)
    node.approve(CANARY, FASTER)
    node.until(lambda: node.pod.trying)
    node.kubelet.services_up = left
    assert (node.settle(), node.runs(TWO), len(node.kubelet.starts)) == ("patched", True, starts)
    assert outcomes == {None, "passed"}


@pytest.mark.parametrize("services", [(), (DNS,), (WEB, SHOP, DNS)])
def test_services_that_are_absent_or_took_no_connection_before_are_not_asked_for(node, services):
    node.order(services=services)
    node.kubelet.services_up = {DNS}
    node.grant(CANARY, FASTER)
    assert (node.pod.state, len(node.kubelet.starts)) == ("patched", 2)


@pytest.mark.parametrize(("status", "connections"), [(CANARY, 6), (ApprovalStatus.APPROVED, 0)])
def test_only_a_canary_connects_to_services_once_before_and_once_after(node, status, connections):
    node.grant(status, FASTER)
    node.run(30)
    assert (node.pod.state, len(node.kubelet.connections)) == ("patched", connections)


def test_a_canary_waits_for_the_list_of_services(node):
    node.order(services=None)
    node.approve(CANARY, FASTER)
    node.run(5)
    assert (node.pod.blocker, node.manifest.read_bytes()) == ("services-not-tried", STOCK)


@pytest.mark.parametrize(("port", "state"), [(30080, "patched"), (10257, "rolled-back")])
def test_a_probe_that_the_patch_adds_must_pass_at_once(world, port, state):
    probe = f"livenessProbe: {{httpGet: {{port: {port}}}, initialDelaySeconds: 600}}"
    assert world.settle(container_patch(probe)) == state
