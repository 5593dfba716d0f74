"""With no check written, a harmful patch is never a success for the fleet, and a good one is never blamed or lost."""

import json
import re

from tests.e2e.harness.agent import patch, patch_options, sync_every
from tests.e2e.harness.harmful import dying_after, for_container, wrong_liveness_probe
from tests.e2e.harness.shell import eventually, throughout
from tests.e2e.harness.workloads import web_pod, web_service

AT_ONCE = "--max-unavailable=100%"
WEB = "/api/v1/namespaces/default/services/web"
NODE_PORT = {"type": "NodePort", "ports": [{"port": 80, "targetPort": 8080, "nodePort": 30080}]}


def merge(cluster, path, spec):
    cluster.request("PATCH", path, {"spec": spec}, content_type="application/merge-patch+json")


def serve_node_port(cluster):
    merge(cluster, WEB, NODE_PORT)
    eventually(lambda: all(node.get(f"http://{node.ip}:30080/") for node in cluster.nodes), "the NodePort")


def wait_for_status(cluster, *words):
    def shows():
        result = cluster.podpatch("status", check=False)
        assert all(word in " ".join(result.stdout.split()) for word in words), result.stdout
        return result

    return eventually(shows, f"status to say {words}", every=1)


def test_a_wrong_value_is_refused_or_undone_on_two_nodes_at_most(cluster):
    nodes = cluster.add_nodes(3)
    for node in nodes:
        merge(cluster, f"/api/v1/nodes/{node.name}", {"podCIDR": f"10.78.{node.ip.rpartition('.')[2]}.0/24"})
    web_service(cluster, on=nodes[0])
    cluster.install(sync_every("2s"), AT_ONCE, wait=True)
    serve_node_port(cluster)

    for flag, value, skip in (
        ("nodeport-addresses", "192.168.50.0/24", "nodeports"),
        ("hostname-override", "node-1.c.example.internal", "hostname"),
        ("cluster-cidr", "10.78.255.0/24", "cluster-cidr"),
    ):
        change = patch(flags={flag: value})
        diff = cluster.podpatch("diff", *patch_options(change, nodes[0].folder), "--node", nodes[0].name, check=False)
        assert (diff.returncode, f"would refuse this: --{flag}={value}" in diff.stderr) == (2, True), diff.stderr
        cluster.install(change, AT_ONCE)
        assert wait_for_status(cluster, "refused", value, f"skip: [{skip}]").returncode == 1
    assert [(node.kube_proxy.works_with("2s"), node.kube_proxy.starts()) for node in nodes] == [(True, 2)] * 3

    # No rule can see this value, so only the traffic shows that it is wrong.
    variable = {"env": [{"name": "SUBNET", "value": "192.168.50.0/24"}]}
    for change, words in (
        (
            for_container(variable, flags={"nodeport-addresses": "$(SUBNET)"}, timeout="5s"),
            ["nodeport-addresses", "default/web", "skip: [nodeports]"],
        ),
        (patch(flags={"healthz-bind-address": "127.0.0.1:10256"}, timeout="5s"), ["127.0.0.1:10256", "[healthz]"]),
        (wrong_liveness_probe(timeout="5s"), ["livenessProbe", "10266"]),
    ):
        before = [node.kube_proxy.started() for node in nodes]
        cluster.install(change, AT_ONCE)

        assert wait_for_status(cluster, "Rollout halted", *words).returncode == 1
        eventually(lambda: all(node.kube_proxy.works_with("2s") for node in nodes), "the rollback")
        assert any(node.kube_proxy.started() == started for node, started in zip(nodes, before, strict=True))
        assert all(node.get(f"http://{node.ip}:{it}") for node in nodes for it in ("30080/", "10256/healthz"))


def test_all_nodes_go_back_from_a_pod_that_dies_later(cluster):
    nodes = cluster.add_nodes(3)
    cluster.install(dying_after(20, nodes[0]), AT_ONCE)
    eventually(lambda: all("timeout" in node.manifest.read_text() for node in nodes), "the patch on all nodes")

    wait_for_status(cluster, "Restarts: ", "of kube-proxy on node-")

    eventually(lambda: all("timeout" not in it.manifest.read_text() and it.kube_proxy.synced() for it in nodes))
    assert wait_for_status(cluster, "crashed").returncode == 1


def test_a_good_patch_is_not_blamed_for_the_applications_or_the_autoscaler(cluster, node):
    def roll_out(period, meanwhile=lambda: None):
        """Returns how often kube-proxy has restarted for it."""
        starts = node.kube_proxy.starts()
        cluster.install(sync_every(period, timeout="5s"))
        eventually(lambda: f"sync-period={period}" in node.manifest.read_text(), "the first write", every=0.005)
        meanwhile()
        cluster.podpatch("status", "--wait=90s")
        assert node.kube_proxy.works_with(period)
        return node.kube_proxy.starts() - starts

    def drop_policy(action):
        node.run("iptables", action, "OUTPUT", "-p", "tcp", "--dport", "8080", "-j", "DROP")

    cluster.apply(web_pod(cluster, nodeName=node.name, restartPolicy="Never"))
    cluster.kubectl("expose", "pod", "web", "--port=80", "--target-port=8080")
    cluster.kubectl("create", "service", "clusterip", "no-endpoints", "--tcp=80")
    eventually(lambda: node.kube_proxy.has_endpoint_rule("default/web"), "the Service")
    assert roll_out("2s") == 1  # with no NodePort in the cluster

    serve_node_port(cluster)
    drop_policy("--insert")
    assert roll_out("3s") == 1
    drop_policy("--delete")

    # Traffic that stops in mid-change costs a rollback, which shows that the change was not the cause.
    assert roll_out("4s", lambda: drop_policy("--insert")) == 3
    drop_policy("--delete")
    assert roll_out("5s", lambda: node.run("kill", "-KILL", node.run("pgrep", "-x", "httpd").stdout.split()[0])) == 3

    taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    assert roll_out("6s", lambda: merge(cluster, f"/api/v1/nodes/{node.name}", {"taints": [taint]})) == 1


def test_a_deleted_service_costs_no_node_its_patch(cluster):
    running, rebooting = nodes = cluster.add_nodes(2)
    web_service(cluster, on=running)
    serve_node_port(cluster)
    cluster.install(sync_every("2s", health={"url": "http://$(NODE_IP):30080/"}), AT_ONCE)
    cluster.podpatch("status", "--wait=90s")

    cluster.request("DELETE", WEB)
    rebooting.reboot()

    assert wait_for_status(cluster, "own check fails on 2 nodes").returncode == 0
    throughout(25, lambda: all(node.kube_proxy.works_with("2s") for node in nodes), every=1)
    for node in nodes:
        metrics = node.get(f"http://{node.ip}:19249/metrics")
        assert re.findall(r"^podpatch_(?:healthy|check_failing){.*} (\S+)", metrics, re.MULTILINE) == ["1.0", "1.0"]


def test_a_second_daemonset_is_not_ready_and_an_agent_with_no_successor_leaves_a_pod_that_works(cluster, node):
    cluster.install(sync_every("2s"), wait=True)
    copy = json.loads(cluster.kubectl("--namespace=podpatch", "get", "daemonset/podpatch", "--output=json").stdout)
    cluster.kubectl("create", "namespace", "second")
    cluster.kubectl("--namespace=second", "create", "serviceaccount", "podpatch")
    cluster.apply(copy | {"metadata": {"name": "podpatch", "namespace": "second"}, "status": {}})

    def second_agent():
        statuses = (it for pod in cluster.pods("second") for it in pod["status"].get("containerStatuses", ()))
        return next((it for it in statuses if "running" in it["state"]), None)

    eventually(second_agent)
    throughout(8, lambda: not second_agent()["ready"], every=0.5)
    cluster.kubectl("--namespace=second", "delete", "daemonset/podpatch", "--cascade=foreground")

    cluster.install(patch(flags={"master": "https://127.0.0.1:1"}, timeout="10m"))
    eventually(lambda: "127.0.0.1:1" in node.manifest.read_text() and node.state() == "applying", "the attempt")
    cluster.kubectl("--namespace=podpatch", "set", "image", "daemonset/podpatch", "podpatch=localhost/absent:1")

    eventually(lambda: [it["spec"]["containers"][0]["image"] for it in cluster.pods()] == ["localhost/absent:1"])
    assert node.kube_proxy.works_with("2s")
