import pytest

from podpatch.core.network import NodeNetwork
from podpatch.core.pod.changes import parse
from podpatch.core.pod.network_flags import network_problem
from tests.runtime.world import STOCK

NODE = NodeNetwork("node-1", ("10.128.0.7", "fd00::7"), ("10.8.3.0/24", "fd01:0:0:3::/64"))


def problem(flags, node=NODE):
    patched = parse(STOCK.replace(b"--v=2", flags.encode()), "proxy")
    return network_problem(patched, [parse(STOCK, "proxy")], node, ())


@pytest.mark.parametrize(
    "flags",
    [
        "--nodeport-addresses=192.0.2.0/24,10.128.0.1/20",
        "--nodeport-addresses=fd00::/64 --nodeport-addresses=192.0.2.0/24",
        "--nodeport-addresses=primary",
        "--nodeport-addresses=$(SUBNET)",
        "--nodeport-addresses=",
        "--nodeport-addresses=192.0.2.0/24 --config=/etc/kube-proxy.yaml",
        "--hostname-override=NODE-1",
        "--hostname-override=$(NODE_NAME)",
        "--cluster-cidr=10.0.0.0/8,fd01::/48",
        "--cluster-cidr=",
        "--cluster-cidr=192.0.2.0/24 --detect-local-mode=NodeCIDR",
    ],
)
def test_what_fits_the_node_or_cannot_be_told_is_let_through(flags):
    assert problem(flags) == ""


@pytest.mark.parametrize(
    ("flags", "skip"),
    [
        ("--nodeport-addresses=127.0.0.0/8", "nodeports"),
        ("--nodeport-addresses=localhost", "nodeports"),
        ("--hostname-override=node-2 --config=/etc/kube-proxy.yaml", "hostname"),
        ("--cluster-cidr=10.8.3.0/25", "cluster-cidr"),
        ("--cluster-cidr=10.8.0.0/14,fd02::/48", "cluster-cidr"),
    ],
)
def test_what_does_not_fit_names_its_skip(flags, skip):
    assert f"skip: [{skip}]" in problem(flags)


def test_a_node_with_no_pod_range_goes_by_the_providers_flag():
    assert problem("--cluster-cidr=10.8.0.0/13", NodeNetwork()) == ""
    assert "(10.8.0.0/14)" in problem("--cluster-cidr=172.16.0.0/12", NodeNetwork())
