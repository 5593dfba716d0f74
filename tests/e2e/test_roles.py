"""Each command works with the least of the example Roles that the docs name for it."""

import json
import re

from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.shell import PODPATCH, REPOSITORY, eventually
from tests.hub.serving import ask

DEPLOY = REPOSITORY / "examples/deploy"
# Beside the flag, a file and a volume, to which the API server adds defaults in the mirror pod.
MORE = """apiVersion: podpatch/v1
pod: kube-proxy
files: {/etc/note: text}
merge: {spec: {volumes: [{name: extra, hostPath: {path: /var/log}}]}}
"""


class User:
    """Runs podpatch as a service account that has only one group's rights. Its requests are in the audit log."""

    def __init__(self, cluster, group):
        cluster.kubectl("--namespace=podpatch", "create", "serviceaccount", group)
        token = cluster.kubectl("--namespace=podpatch", "create", "token", group).stdout.strip()
        self._cluster, self.option = cluster, f"--kubeconfig={cluster.kubeconfig_for(token)}"

    def __call__(self, *words, **options):
        return self._cluster.podpatch(*words, self.option, **options)


def as_service_accounts(text):
    return text.replace("kind: Group", "kind: ServiceAccount").replace(
        "apiGroup: rbac.authorization.k8s.io}", "namespace: podpatch}"
    )


def test_each_command_works_with_its_least_role(cluster, node, tmp_path):
    (same := tmp_path / "more.yaml").write_text(MORE)
    (sync := tmp_path / "sync.json").write_text(sync_every("2s"))
    cluster.install([same, sync], "--stage=!none", "--bake=1h")
    roles = [(DEPLOY / f"role-{name}.yaml").read_text() for name in ("viewer", "on-call")]
    cluster.apply(*roles)
    cluster.apply(*map(as_service_accounts, roles))
    viewer, on_call = User(cluster, "podpatch-viewers"), User(cluster, "podpatch-on-call")
    node.wait_for("patched")
    on_call("promote", check=False)

    viewer("status", "--wait=1m")
    viewer("describe", node.name)
    viewer("history")
    unchanged = ("diff", "-p", same, "-p", sync, "--node", node.name)
    eventually(lambda: viewer(*unchanged, check=False).returncode == 0, "the mirror pod")
    changed = ("diff", "-p", REPOSITORY / "examples/log-level.yaml", "--node", node.name, "--summary")
    by_viewer, by_admin = (run(*changed, check=False).stdout.splitlines()[1:] for run in (viewer, cluster.podpatch))
    assert by_viewer == by_admin != []
    hub = cluster.control.start("hub", PODPATCH, "hub", "--listen=127.0.0.1:0", viewer.option)
    try:
        address = eventually(lambda: hub.check() and re.search(r"http://\S+", hub.output()), "the hub")[0]
        assert node.name in ask(address).text
        assert json.loads(ask(address, f"/{node.name}/status").text)["node"] == node.name
    finally:
        hub.stop()

    for scope in ("--all", node.name):
        for command in ("pause", "resume", "freeze", "resume"):
            on_call(command, scope)
    on_call("resume", "--all", "--force")
    cluster.kubectl("taint", "node", node.name, "example.com/new:NoSchedule")
    on_call("ungate", node.name, "--startup-taint=example.com/new")
    on_call("rollback")
    on_call("retry")
    theirs = (event for event in cluster.audit() if ":podpatch:podpatch-" in event["user"]["username"])
    refused = [event["objectRef"] for event in theirs if event["responseStatus"]["code"] == 403]
    assert {target.get("subresource") for target in refused} == {"exec"}

    for words in (("pause", "--all"), ("pause", node.name), ("freeze", "--all")):
        assert "forbidden" in viewer(*words, check=False).stderr
    assert "pods/exec" in on_call("snapshot", tmp_path / "fleet", check=False).stderr
