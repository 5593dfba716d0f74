"""API objects in the shapes that providers use, for the quick tests and for the real API server."""

IMAGE = "registry.example/kube-proxy:v1.34.0"
GKE_FLAGS = "--cluster-cidr=10.8.0.0/14 --v=2 --iptables-sync-period=1m --iptables-min-sync-period=10s"
GKE_POOL = "cloud.google.com/gke-nodepool"
AUTOPILOT = {"cloud.google.com/autopilot-managed-node": "true"}
RECONCILE = {"addonmanager.kubernetes.io/mode": "Reconcile"}
SED = "sed -i 's/--v=2/--v=4/' /host/etc/kubernetes/manifests/kube-proxy.manifest; sleep infinity"


def node(name="a", labels=None, taint=None, **metadata):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}, **metadata},
        "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []},
    }


def mirror(on="a", flags=GKE_FLAGS, image=IMAGE, labels=None, containers=None):
    command = ["/bin/sh", "-c", f"exec kube-proxy {flags} 1>>/var/log/kube-proxy.log 2>&1"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"kube-proxy-{on}",
            "namespace": "kube-system",
            "labels": {"component": "kube-proxy"} if labels is None else labels,
            "annotations": {"kubernetes.io/config.mirror": "1", "kubernetes.io/config.source": "file"},
        },
        "spec": {
            "nodeName": on,
            "containers": containers or [{"name": "kube-proxy", "image": image, "command": command}],
        },
    }


def daemonset(name, container, *, namespace="kube-system", nodes=3, metadata=None, **spec):
    spec = {"containers": [{"name": name, "image": "registry.example/tool:1", **container}], **spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": namespace, **(metadata or {})},
        "spec": {
            "selector": {"matchLabels": {"k8s-app": name}},
            "template": {"metadata": {"labels": {"k8s-app": name}}, "spec": spec},
        },
        "status": {"desiredNumberScheduled": nodes},
    }


def config_map(name, data, namespace="kube-system", **metadata):
    metadata = {"name": name, "namespace": namespace, **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def proxy_daemonset(image=IMAGE, flags=(), **options):
    """As kubeadm and EKS have it."""
    container = {
        "image": image,
        "command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", *flags],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "settings", "mountPath": "/var/lib/kube-proxy"}],
    }
    volumes = [{"name": "settings", "configMap": {"name": "kube-proxy-config"}}]
    return daemonset("kube-proxy", container, volumes=volumes, hostNetwork=True, **options)


def proxy_config(**metadata):
    return config_map("kube-proxy-config", {"config.conf": "mode: iptables\n"}, **metadata)


def idle_daemonset():
    selector = {"node.kubernetes.io/kube-proxy-ds-ready": "true"}
    return proxy_daemonset(nodes=0, nodeSelector=selector, metadata={"labels": RECONCILE})


def on_the_host(script, *, name="tuner", path="/", read_only=False, volumes=(), **options):
    container = {
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": read_only}],
    }
    return daemonset(name, container, volumes=[{"name": "host", "hostPath": {"path": path}}, *volumes], **options)


def agent(*args):
    ours = on_the_host("", name="podpatch", namespace="podpatch", path="/etc/kubernetes/manifests")
    ours["spec"]["template"]["spec"]["containers"][0].update(args=["run", *args], env=[{"name": "P", "value": SED}])
    return ours


def path_of(obj):
    group = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
    namespace = f"/namespaces/{obj['metadata']['namespace']}" if "namespace" in obj["metadata"] else ""
    return f"{group}{namespace}/{obj['kind'].lower()}s/{obj['metadata']['name']}"


def by_id(diagnosis):
    """Doctor's JSON, as a dict of findings in order."""
    return {finding["id"]: finding for finding in diagnosis["findings"]}


def steps(finding, kind):
    return [step[kind] for step in finding["next"] if kind in step]
