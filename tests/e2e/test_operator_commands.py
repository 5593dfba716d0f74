"""freeze, promote, rollback, describe and history against the real API server, and on one real node."""

import json
import re

from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.rollouts import as_json
from tests.e2e.harness.shell import REPOSITORY, eventually
from tests.e2e.harness.workloads import LOOPBACK_CHECK, web_server


def read_only_kubeconfig(cluster):
    resources = "nodes,pods,events,daemonsets.apps,controllerrevisions.apps,leases.coordination.k8s.io"
    cluster.kubectl("create", "clusterrole", "reader", "--verb=get,list", f"--resource={resources}")
    cluster.kubectl("create", "serviceaccount", "reader")
    cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=default:reader")
    return cluster.kubeconfig_for(cluster.kubectl("create", "token", "reader").stdout.strip())


def test_the_commands_record_the_real_user_and_uninstall_removes_what_they_wrote(control_plane):
    cluster = control_plane
    for name, pool in {"web-1": "web", "db-1": "db"}.items():
        cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": {"pool": pool}}})
    for number, period in enumerate(["3s", "2s"], 1):
        cluster.install(sync_every(period), "--stage", "pool=web")
        eventually(lambda count=number: len(as_json(cluster, "history")["revisions"]) == count, "the revision")
    user = cluster.kubectl("auth", "whoami", "--output=jsonpath={.status.userInfo.username}").stdout

    cluster.podpatch("freeze", "-l", "pool in (web)", "--for", "1h", "--reason", "sale")
    cluster.podpatch("pause", "db-1")
    (web,) = as_json(cluster, "status", "-l", "pool=web")["nodes"]
    assert (web["freeze"]["by"], web["freeze"]["reason"], web["pause"]) == (user, "sale", None)
    assert "Opened stage 2 of 2" in cluster.podpatch("promote").stdout
    # No agent runs here, so no revision has completed.
    assert "provider's" in cluster.podpatch("rollback", "--dry-run").stdout
    assert "iptables-min-sync-period: 2s -> 3s" in cluster.podpatch("rollback", "--to-revision=1", "--force").stdout
    assert as_json(cluster, "status")["rollback"]["by"] == user

    cluster.install(sync_every("4s"), "--stage", "pool=web")
    assert as_json(cluster, "status")["rolledBack"] is False
    cluster.podpatch("resume", "db-1")
    cluster.podpatch("uninstall", "--yes")
    assert "podpatch" not in json.dumps(cluster.get("/api/v1/nodes")["items"])


def test_a_rollback_outlasts_a_new_apply_and_a_reader_sees_it_all(cluster, node):
    reader = ["--kubeconfig", read_only_kubeconfig(cluster)]
    for period in ("3s", "2s"):
        text = cluster.install(sync_every(period))
        cluster.podpatch("status", "--wait", "100s")
    shown = cluster.podpatch("describe", node.name, *reader).stdout
    assert re.search(r"--iptables-min-sync-period +10s +2s +\S+", shown), shown
    assert re.search(r"Since: +20", shown), shown
    eventually(lambda: "Patched" in [it["reason"] for it in as_json(cluster, "describe", node.name, *reader)["events"]])

    cluster.podpatch("rollback", "--reason", "too slow")
    cluster.apply(text)
    back = "1 of 1 node back"
    eventually(lambda: back in cluster.podpatch("status", *reader, check=False).stdout, "the rollback", every=1)
    assert node.kube_proxy.works_with("3s")
    assert re.search(r"period +10s +3s", cluster.podpatch("describe", node.name, *reader).stdout)
    eventually(lambda: "Restored" in cluster.podpatch("describe", node.name, *reader).stdout, "the Event")
    revisions = as_json(cluster, "history", *reader)["revisions"]
    assert [(it["result"], it["changes"][0]["after"]) for it in revisions] == [("passed", "3s"), ("rolled-back", "2s")]

    cluster.podpatch("retry")
    cluster.podpatch("status", "--wait", "100s")
    assert node.kube_proxy.works_with("2s")


def test_each_message_gives_the_real_cause(cluster, node):
    def shows(text, *command):
        eventually(lambda: text in cluster.podpatch(*command, check=False).stdout, repr(text), every=1)

    # Helm can't validate a patch, so the agents are the first to refuse it.
    def helm(text):
        values = {"image": cluster.images.agent, "spread": "0s", "patches": {"sync.yaml": text}}
        arguments = ["upgrade", "--install", "podpatch", REPOSITORY / "chart", "--namespace=kube-system", "--values=-"]
        cluster.helm(*arguments, input=json.dumps(values))

    helm("apiVersion: podpatch/v1\npod: kube-proxy\nflgs: {v: 3}\n")
    refused = cluster.podpatch("status", "--wait=100s", check=False)
    assert ("unknown key 'flgs'" in refused.stdout, "Gave up" in refused.stderr) == (True, False)

    with web_server(node) as server:
        helm(sync_every("2s", health={"checks": [LOOPBACK_CHECK], "failureThreshold": 1}))
        cluster.podpatch("status", "--wait=100s")
        server.status = 503
        shows(r"healthz answers 503: [-]backend failed: \x1b[2J\u202e", "status", "--output=wide")
        server.status = 200
        shows("Up to date on 1 node", "status")

    node.stock = node.stock.replace(b"min-sync-period=10s", b"min-sync-period=5s")
    node.reboot(wait=False)
    with web_server(node):
        shows("The provider changed --iptables-min-sync-period from 10s to 5s", "describe", node.name)
        shows(f"{node.name} rebooted onto the provider's manifest", "describe", node.name)
    assert "another writer" not in cluster.podpatch("describe", node.name).stdout
    assert [it["result"] for it in as_json(cluster, "history")["revisions"]] == ["invalid", "passed"]
