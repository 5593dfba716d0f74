"""The install's objects on a real cluster: what they let an agent do, and that its pod always starts."""

import json
import os
import re
import socket

from podpatch import names
from podpatch.install.objects import InstallSettings, install_objects
from podpatch.install.packing import MAX_BYTES, pack, unpack
from podpatch.names import CONDITION, COORDINATOR_LEASE, LEDGER_ANNOTATION, REPORT_ANNOTATION, STARTUP_TAINT
from podpatch.patch.source import Source
from tests.e2e.harness.agent import sync_every
from tests.e2e.harness.rollouts import ledger
from tests.e2e.harness.shell import REPOSITORY, eventually

DEPLOY = REPOSITORY / "examples/deploy"
DAEMONSET = "/apis/apps/v1/namespaces/podpatch/daemonsets/podpatch"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/podpatch/leases"
OURS = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
THEIRS = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}
OWNER = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}
ANNOTATIONS = {value for name, value in vars(names).items() if name.endswith("_ANNOTATION")}
# With those of the last release, which are read until there is a ledger.
OPERATOR_ANNOTATIONS = ANNOTATIONS - {LEDGER_ANNOTATION, REPORT_ANNOTATION} | {"podpatch/rollback", "podpatch/retries"}


def example(cluster, name):
    text = (DEPLOY / name).read_text().replace("podpatch-ungate:0.3.0", "podpatch:0.3.0")
    return text.replace("registry.invalid/podpatch:0.3.0", cluster.images.agent)


def outcome(cluster, token, method, path, body=None, kind="strategic-merge-patch+json"):
    """How the API server answers a dry run, which leaves the object unchanged for the next request."""
    try:
        content_type = f"application/{kind if method == 'PATCH' else 'json'}"
        cluster.request(method, f"{path}?dryRun=All", body, token=token, content_type=content_type)
    except OSError as error:
        if error.status != 403:
            raise
        if "ValidatingAdmissionPolicy" not in str(error):
            return "no right"
        return f"a broken rule: {error}" if "resulted in error" in str(error) else "refused"
    return "allowed"


def annotate(key, value="x"):
    return {"metadata": {"annotations": {key: value}}}


def condition(kind, **fields):
    return {"status": {"conditions": [{"type": kind, "status": "False", **fields}]}}


def agent_pod(cluster):
    (pod,) = [pod for pod in cluster.pods() if pod["metadata"]["labels"]["app.kubernetes.io/name"] == "podpatch"]
    return pod


def agent_token(cluster, node):
    uid = agent_pod(cluster)["metadata"]["uid"]
    (file,) = node.path(f"/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~projected").glob("*/token")
    return file.read_text()


def test_an_agents_token_changes_only_what_is_podpatchs_on_its_own_node(cluster):
    node = cluster.add_node(taints=["dedicated=db:NoSchedule", f"{STARTUP_TAINT}:NoSchedule"])
    cluster.install([], wait=True)
    eventually(lambda: STARTUP_TAINT not in node.taints() and node.condition(CONDITION), "the agent's own writes")
    token = agent_token(cluster, node)
    # Now nothing else writes to the Node, and the pod still exists, so its token stays valid.
    node.cut_off()
    own, other = f"/api/v1/nodes/{node.name}", "/api/v1/nodes/other"
    cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": "other"}, "spec": {"taints": [OURS]}})

    def as_admin(path, body):
        cluster.request("PATCH", path, body, content_type="application/merge-patch+json")

    def patched(path, body):
        return outcome(cluster, token, "PATCH", path, body)

    def assert_operator_annotations_are_protected(*paths):
        """The agent can't add one. Once an operator has set them, it can't change or remove one."""
        assert {f"podpatch/{it}" for it in ("switch", "pause", "freeze", "resume", "orders")} < OPERATOR_ANNOTATIONS
        assert {patched(path, annotate(key)) for path in paths for key in OPERATOR_ANNOTATIONS} == {"refused"}
        as_admin(paths[0], {"metadata": {"annotations": dict.fromkeys(OPERATOR_ANNOTATIONS, "set")}})
        remove_all = {"metadata": {"annotations": None}}
        changes = [annotate(key, value) for key in OPERATOR_ANNOTATIONS for value in ("x", "", None)]
        # A dry run may be answered from the API server's cache, which takes a moment to see the write.
        eventually(lambda: patched(paths[0], annotate("podpatch/switch", None)) == "refused")
        assert {patched(path, change) for path in paths for change in (remove_all, *changes)} == {"refused"}

    as_admin(own, {"spec": {"taints": [THEIRS, OURS]}})
    eventually(lambda: patched(other, annotate(REPORT_ANNOTATION)) == "refused", "the policy to load")
    assert patched(other, {"spec": {"taints": None}}) == "refused"
    assert patched(f"{other}/status", condition(CONDITION)) == "refused"

    assert_operator_annotations_are_protected(own, f"{own}/status")
    assert patched(own, {"spec": {"taints": [THEIRS]}}) == "allowed"
    assert patched(f"{own}/status", annotate(REPORT_ANNOTATION) | condition(CONDITION)) == "allowed"
    for path in (own, f"{own}/status"):
        for metadata in ({"labels": {"pool": "x"}}, {"labels": {"kubernetes.io/os": None}}, {"finalizers": ["a/b"]}):
            assert patched(path, {"metadata": metadata}) == "refused"
        assert patched(path, annotate("theirs")) == "refused"
    assert patched(own, {"metadata": {"ownerReferences": [OWNER]}}) == "refused"
    for taints in (None, [OURS], [THEIRS | {"value": "x"}], [THEIRS, OURS | {"effect": "NoExecute"}]):
        assert patched(own, {"spec": {"taints": taints}}) == "refused"
    assert patched(own, {"spec": {"unschedulable": True}}) == "refused"
    for change in (condition("Ready"), condition("New"), {"status": {"capacity": {"cpu": "99"}}}):
        assert patched(f"{own}/status", change) == "refused"
    assert patched(f"{own}/status", condition("Ready", **{"$patch": "delete"})) == "refused"

    # The Lease, as it is made and afterwards.
    cluster.kubectl("-n", "podpatch", "delete", "leases", "--all")
    lease = {"name": "podpatch", "labels": {"app.kubernetes.io/name": "podpatch"}}

    def created(**metadata):
        return outcome(cluster, token, "POST", LEASES, {"metadata": lease | metadata})

    assert created(annotations={LEDGER_ANNOTATION: "{}"}) == "allowed"
    assert {created(annotations={key: "x"}) for key in OPERATOR_ANNOTATIONS} == {"refused"}
    assert created(name="podpatch-control-plane") == created(name=COORDINATOR_LEASE) == "allowed"
    assert created(name="other") == created(ownerReferences=[OWNER]) == "refused"
    cluster.request("POST", LEASES, {"metadata": {"name": "podpatch"}})
    path = f"{LEASES}/podpatch"
    assert_operator_annotations_are_protected(path)
    assert patched(path, annotate(LEDGER_ANNOTATION) | {"spec": {"holderIdentity": "me"}}) == "allowed"
    assert patched(path, annotate(LEDGER_ANNOTATION, "x" * 250_000)) == "refused"
    cluster.request("POST", LEASES, {"metadata": {"name": COORDINATOR_LEASE}})
    assert patched(f"{LEASES}/{COORDINATOR_LEASE}", {"spec": {"holderIdentity": "me"}}) == "allowed"
    assert patched(path, {"metadata": {"ownerReferences": [OWNER]}}) == "refused"

    assert outcome(cluster, token, "DELETE", path) == outcome(cluster, token, "DELETE", own) == "no right"
    assert patched(DAEMONSET, annotate("x")) == "no right"
    for path in ("/api/v1/namespaces/podpatch/secrets", "/api/v1/pods", f"{own}/proxy/pods"):
        assert outcome(cluster, token, "GET", path) == "no right"

    # A token of the same account that names no node can change none. Everybody else is left alone.
    unbound = cluster.kubectl("-n", "podpatch", "create", "token", "podpatch").stdout.strip()
    assert outcome(cluster, unbound, "PATCH", own, annotate(REPORT_ANNOTATION)) == "refused"
    kubelet = cluster.control.tokens["kubelet"]
    assert outcome(cluster, kubelet, "PATCH", f"{own}/status", condition("Ready") | annotate("x")) == "allowed"
    assert outcome(cluster, kubelet, "POST", LEASES, {"metadata": {"name": "other"}}) == "allowed"
    for policy in cluster.get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies")["items"]:
        assert policy["status"]["typeChecking"] == {}


def test_the_largest_patches_arrive_exactly_and_a_taken_port_stops_no_repair(cluster, tmp_path):
    node = cluster.add_node(taints=["dedicated=db:NoExecute"])
    odd = "--- # not a file\r\n# $(NODE_NAME) $$(NODE_IP) $(KUBERNETES_SERVICE_HOST) $é 😀 \t \r\n \r\n#"
    sources = [Source("sync.json", sync_every("2s")), Source("odd (1).yaml", f"{odd}\r\napiVersion: podpatch/v1\r\n")]
    sources[1] = sources[1]._replace(text=sources[1].text + "pod: kube-proxy\r\nflags: {v: 3}\r\n# ")
    room = MAX_BYTES - len(pack(sources).encode())
    sources[1] = sources[1]._replace(text=sources[1].text + "$x" * (room // 3) + "x" * (room % 3))
    assert len(pack(sources).encode()) == MAX_BYTES
    for name, text in sources:
        (tmp_path / name).write_bytes(text.encode())

    with node.network():
        other_program = socket.create_server((node.ip, 19249))
    with other_program:
        cluster.install([tmp_path / source.name for source in sources])
        eventually(lambda: node.kube_proxy.works_with("2s"), "the patch")
        eventually(lambda: node.condition(CONDITION).get("status") == "True", "the patch to be verified")
        node.drift()
        eventually(lambda: node.kube_proxy.works_with("2s"), "the repair")
        (container,) = agent_pod(cluster)["status"]["containerStatuses"]
        # Until a container counts as started, the kubelet runs no liveness probe on it.
        assert (container["started"], container["ready"], "running" in container["state"]) == (False, False, True)
    cluster.rollout()
    assert agent_pod(cluster)["status"]["containerStatuses"][0]["restartCount"] == 0

    script = "import json, os; print(json.dumps(os.environ['PODPATCH_PATCHES']))"
    printed = cluster.kubectl("-n", "podpatch", "exec", "daemonset/podpatch", "--", "python3", "-c", script).stdout
    assert unpack(json.loads(printed)) == tuple(sources)


def test_a_manifest_of_another_user_needs_just_the_capabilities_that_the_docs_name(cluster, node):
    os.chown(node.manifest, 1000, 1000)
    cluster.install(sync_every("2s"))
    node.wait_for("blocked")
    eventually(lambda: node.condition(CONDITION).get("reason") == "Blocked", "the node's report")
    assert node.manifest.read_bytes() == node.stock
    assert eventually(lambda: ledger(cluster)).waves == 0  # no attempt was used

    node.manifest.chmod(0o600)
    documented = re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/security.md").read_text(), re.DOTALL)[1]
    cluster.kubectl("-n", "podpatch", "patch", "daemonset/podpatch", "--patch", documented)
    cluster.rollout()
    after = node.manifest.stat()
    assert node.kube_proxy.works_with("2s")
    assert (after.st_uid, after.st_gid, after.st_mode & 0o777) == (1000, 1000, 0o600)


def test_helm_installs_upgrades_and_rolls_back(cluster, node):
    def helm(verb, period):
        values = {"image": cluster.images.agent, "spread": "0s", "patches": {"sync.json": sync_every(period)}}
        arguments = [verb, "podpatch", REPOSITORY / "chart", "--namespace=kube-system", "--values=-"]
        return cluster.helm(*arguments, input=json.dumps(values)).stdout

    assert "`helm uninstall` first gives every node" in helm("install", "2s")
    cluster.rollout()
    assert node.kube_proxy.works_with("2s")
    helm("upgrade", "3s")
    cluster.rollout()
    assert node.kube_proxy.works_with("3s")
    cluster.helm("rollback", "podpatch", "--namespace=kube-system")
    cluster.rollout()
    assert node.kube_proxy.works_with("2s")

    cluster.apply(example(cluster, "argocd-postsync.yaml"))
    cluster.kubectl("-n", "podpatch", "wait", "--for=condition=Complete", "job/podpatch-status", "--timeout=90s")
    assert "patched" in cluster.kubectl("-n", "podpatch", "logs", "job/podpatch-status").stdout


def test_the_ungate_job_runs_under_the_taint_and_can_do_nothing_else(cluster):
    key = "example.com/unpatched"  # in place of the default, as the example's comment describes
    node = cluster.add_node(taints=[f"{key}:NoSchedule"])
    cluster.kubectl("create", "namespace", "podpatch")
    text = example(cluster, "ungate.yaml").replace("--older-than=10m", "--older-than=1s")
    cluster.apply(text.replace(STARTUP_TAINT, key))
    token = cluster.kubectl("-n", "podpatch", "create", "token", "podpatch-ungate").stdout.strip()
    path = f"/api/v1/nodes/{node.name}"
    eventually(lambda: outcome(cluster, token, "PATCH", path, annotate("x")) == "refused", "the policy to load")
    assert outcome(cluster, token, "PATCH", path, {"spec": {"taints": [THEIRS]}}) == "refused"

    cluster.kubectl("-n", "podpatch", "create", "job", "now", "--from=cronjob/podpatch-ungate")
    eventually(lambda: key not in node.taints(), "the job to remove the taint")


def test_no_agent_is_meant_for_an_autopilot_node_whatever_the_users_affinity(control_plane):
    autopilot = {"cloud.google.com/autopilot-managed-node": "true"}
    nodes = {"web": {"pool": "web"}, "db": {"pool": "db"}, "api": {}, "autopilot": {"pool": "web", **autopilot}}
    for name, labels in nodes.items():
        metadata = {"name": name, "labels": {"kubernetes.io/os": "linux", **labels}}
        control_plane.request("POST", "/api/v1/nodes", {"metadata": metadata})

    def agents_after(verb, values):
        arguments = [verb, "podpatch", REPOSITORY / "chart", "--namespace=kube-system", "--values=-"]
        control_plane.helm(*arguments, input=json.dumps(values))
        generation = control_plane.get(DAEMONSET)["metadata"]["generation"]
        eventually(lambda: control_plane.get(DAEMONSET)["status"].get("observedGeneration") == generation)
        return control_plane.get(DAEMONSET)["status"]["desiredNumberScheduled"]

    assert agents_after("install", {}) == 3
    terms = [
        {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["web"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["db"]}]},
    ]
    values = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
        "resources": {"limits": {"memory": "384Mi"}},
        "podLabels": {"team": "platform"},
        "podAnnotations": {"example.com/owner": "platform"},
    }
    assert agents_after("upgrade", values) == 2


def test_an_autopilot_node_stalls_no_rollout_and_the_startup_taint_can_have_another_key(cluster):
    key = "example.com/unpatched"
    node = cluster.add_node(taints=[f"{key}:NoSchedule", f"{STARTUP_TAINT}:NoSchedule"])
    # It has no kubelet, so an agent that was meant for it would never start.
    labels = {"kubernetes.io/os": "linux", "cloud.google.com/autopilot-managed-node": "true"}
    cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": "autopilot", "labels": labels}})
    cluster.install(sync_every("2s"), f"--startup-taint={key}")
    cluster.rollout()
    cluster.podpatch("status", "--wait=1m")
    eventually(lambda: key not in node.taints(), "the agent to remove the taint")
    assert STARTUP_TAINT in node.taints()

    token, path = agent_token(cluster, node), f"/api/v1/nodes/{node.name}"
    assert outcome(cluster, token, "PATCH", path, {"spec": {"taints": None}}) == "refused"


def test_every_example_passes_a_server_side_dry_run(control_plane):
    control_plane.apply(next(it for it in install_objects((), InstallSettings()) if it["kind"] == "Namespace"))
    privileged = control_plane.podpatch("daemonset", "--privileged", "--pull-secret=a", "--max-unavailable=1").stdout
    relay = control_plane.podpatch("daemonset", "--relay-only", "--relay-allow=10.0.0.0/8").stdout
    kustomized = control_plane.run(control_plane.tools.path("kustomize"), "build", DEPLOY / "kustomize").stdout
    files = [REPOSITORY / "daemonset.yaml", *(DEPLOY / f"{it}.yaml" for it in ("ungate", "argocd-postsync", "hub"))]
    everything = "\n---\n".join([privileged, relay, kustomized, *(file.read_text() for file in files)])
    result = control_plane.kubectl("apply", "--dry-run=server", "--validate=strict", "--filename=-", input=everything)
    assert result.stdout.count("daemonset.apps/podpatch created (server dry run)") == 4
    assert result.stderr == ""
