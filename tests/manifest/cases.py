"""What the kubelet accepts and refuses. The quick tests run podpatch on these, and tests/e2e the real programs."""

import json

# A plain scalar, and what it means.
DIALECT = {
    **dict.fromkeys(["yes", "y", "Y", "on", "ON", "True"], True),
    **dict.fromkeys(["no", "n", "off", "Off", "FALSE"], False),
    **dict.fromkeys(["~", "null", "NULL"], None),
    **dict.fromkeys(["0644", "0o644", "0O644", "0x1A4", "0b110100100", "+420", "4_20", "420.", "4.2e2"], 420),
    "1e3": 1000,
    "089": 89,
    "-0x10": -16,
    "1.10": 1.1,
    ".5": 0.5,
    "-.5": -0.5,
    "1_": 1,
    "1e-3": 0.001,
    "-0": 0,
    **{text: text for text in ("1:30", "2024-01-01", "=", "yEs", "nULL", "0x", "1e", "1.2.3", "_1", "._5", "1e999")},
    **{text: text for text in ("0b2", "0o8", "100m", "+", ".", "-v", "inf", "nan", "0x1p3", "١", "a\tb", "a#b")},  # noqa: RUF001
}

# A piece of YAML, and what it means.
SYNTAX = {
    "a: 1\nb: 2\na: 3": {"a": 3, "b": 2},
    "a: {x: 1}\na: {z: 2}": {"a": {"z": 2}},
    "a:\tb\t# comment\nc: 'd'\t": {"a": "b", "c": "d"},
    "on: 1\n010: 2\n1.5: 3": {"true": 1, "8": 2, "1.5": 3},
    "a: &x {k: 1}\nb:\n  <<: *x\n  k: 2": {"a": {"k": 1}, "b": {"k": 2}},
    "a: &x {k: 1}\nb:\n  k: 2\n  <<: *x": {"a": {"k": 1}, "b": {"k": 1}},
    "<<: [{k: 1}, {k: 2, m: 3}]": {"k": 1, "m": 3},
    "'<<': {k: 1}": {"<<": {"k": 1}},
    "a: &x 1\nb: &x 2\nc: *x": {"a": 1, "b": 2, "c": 2},
    "a: !!str 1\nb: !!int '2'\nc: !!binary aGk=\nd: !mine 3": {"a": "1", "b": 2, "c": "hi", "d": "3"},
    "a: [http://b:1, c: d]": {"a": ["http://b:1", {"c": "d"}]},
    "? a\n: b\n? c": {"a": "b", "c": None},
}


def pod(name="web", metadata=None, container=None, **spec):
    containers = [{"name": "main", "image": "registry.example/web:1", **(container or {})}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"containers": containers, **spec},
    }


def _main(**fields):
    return pod(container=fields)


def _volume(**source):
    return pod(volumes=[{"name": "v", **source}])


def _mounts(*mounts):
    return pod(container={"volumeMounts": [{"name": "v", **it} for it in mounts]}, volumes=[{"name": "v"}])


def _port(**port):
    return _main(ports=[{"containerPort": 80, **port}])


def _probe(**probe):
    return _main(livenessProbe={"tcpSocket": {"port": 80}, **probe})


def _variable(**variable):
    return _main(env=[{"name": "A", **variable}])


def _requests(**requests):
    return _main(resources={"requests": requests, "limits": {"cpu": 1, "memory": "1Gi"}})


def _file(**file):
    return _volume(downwardAPI={"items": [{"path": "f", "fieldRef": {"fieldPath": "metadata.name"}, **file}]})


_SIDE = {"name": "side", "image": "i"}

# Words that the one problem must have, and a pod that has it.
INVALID = {
    "args[1] must be a string, not true": _main(args=["-v", True]),
    "env[A].value must be a string, not 5": _variable(value=5),
    "command must be a list": _main(command="run"),
    "image must be a string": _main(image=1.5),
    "hostNetwork must be true or false": pod(hostNetwork="true"),
    "containerPort must be a whole number": _port(containerPort="80"),
    "priority must be a whole number of 32 bits": pod(priority=2**31),
    "resources must be a mapping": _main(resources=[]),
    "labels.tier must be a string": pod(metadata={"labels": {"tier": 1}}),
    "creationTimestamp must be an RFC 3339 time": pod(metadata={"creationTimestamp": "2024-01-01"}),
    "port must be a number or a name": _probe(tcpSocket={"port": 1.5}),
    "not '20 m'": _requests(cpu="20 m"),
    "not '1GB'": _requests(memory="1GB"),
    "not '1K'": _requests(memory="1K"),
    "limits.cpu must be a quantity": _main(resources={"requests": {"cpu": 1}, "limits": {"cpu": ""}}),
    "is 1001m, above its limit of 1": _requests(cpu="1001m"),
    "is 1074M, above its limit of 1Gi": _requests(memory="1074M"),
    "is -1, which is negative": _requests(cpu=-1),
    "Did you mean 'memory'?": _requests(memroy="1Gi"),
    "containers[mian].image is missing": pod(containers=[{"name": "mian"}]),
    "must be an image name": _main(image="web "),
    "containers is empty": pod(containers=[]),
    "not 'Main'": _main(name="Main"),
    "initContainers[main].name is 'main' a second time": pod(initContainers=[{"name": "main", "image": "i"}]),
    "is not for init containers": pod(initContainers=[{**_SIDE, "readinessProbe": {"tcpSocket": {"port": 1}}}]),
    "Did you mean 'IfNotPresent'?": _main(imagePullPolicy="ifNotPresent"),
    "terminationMessagePolicy can't be": _main(terminationMessagePolicy="Logs"),
    "has no such volume": _mounts({"name": "w", "mountPath": "/a"}),
    "mountPath is missing": _mounts({}),
    "is '/a' a second time": _mounts({"mountPath": "/a"}, {"mountPath": "/a"}),
    "not '/b'": _mounts({"mountPath": "/a", "subPath": "/b"}),
    "not 'b/..'": _mounts({"mountPath": "/a", "subPath": "b/.."}),
    "mountPropagation can't be": _mounts({"mountPath": "/a", "mountPropagation": "shared"}),
    "needs a privileged container": _mounts({"mountPath": "/a", "mountPropagation": "Bidirectional"}),
    "volumes[v].name is 'v' a second time": pod(volumes=[{"name": "v"}, {"name": "v"}]),
    "not 'a.b'": _volume(name="a.b"),
    "has emptyDir and hostPath": _volume(hostPath={"path": "/a"}, emptyDir={}),
    "hostPath.path is missing": _volume(hostPath={}),
    "not '/a/../b'": _volume(hostPath={"path": "/a/../b"}),
    "Did you mean 'Directory'?": _volume(hostPath={"path": "/a", "type": "directory"}),
    "defaultMode must be a file mode, not 644": _volume(downwardAPI={"defaultMode": 644}),
    "mode must be a file mode, not -1": _file(mode=-1),
    "not '../f'": _file(path="../f"),
    "fieldPath can't be 'spec.nodeName'": _file(fieldRef={"fieldPath": "spec.nodeName"}),
    "containerPort is missing": _main(ports=[{"name": "web"}]),
    "must be a port, not 65536": _port(containerPort=65536),
    "must be a port, not -1": _port(hostPort=-1),
    "Did you mean 'TCP'?": _port(protocol="tcp"),
    "not 'a-very-long-name'": _port(name="a-very-long-name"),
    "is 'a' a second time": _main(ports=[{"containerPort": 1, "name": "a"}, {"containerPort": 2, "name": "a"}]),
    "must equal containerPort": pod(container={"ports": [{"containerPort": 1, "hostPort": 2}]}, hostNetwork=True),
    "port 1 a second time": pod(container={"ports": [{"containerPort": 1}, {"containerPort": 1}]}, hostNetwork=True),
    "has httpGet and tcpSocket": _probe(httpGet={"port": 80}),
    "has nothing to check": _probe(tcpSocket=None),
    "exec.command is missing": _probe(tcpSocket=None, exec={}),
    "scheme can't be": _probe(tcpSocket=None, httpGet={"port": 80, "scheme": "https"}),
    "httpGet.port is missing": _probe(tcpSocket=None, httpGet={}),
    "not '80'": _probe(tcpSocket={"port": "80"}),
    "periodSeconds must be zero or more": _probe(periodSeconds=-1),
    "successThreshold must be 1": _probe(successThreshold=2),
    "env[0].name is missing": _variable(name=""),
    "not 'A=B'": _variable(name="A=B"),
    "both value and valueFrom": _variable(value="a", valueFrom={"fieldRef": {"fieldPath": "status.podIP"}}),
    "Did you mean 'spec.nodeName'?": _variable(valueFrom={"fieldRef": {"fieldPath": "spec.nodename"}}),
    "in a privileged container": _main(securityContext={"privileged": True, "allowPrivilegeEscalation": False}),
    "runAsUser must be a user": _main(securityContext={"runAsUser": -1}),
    "fsGroup must be a user or group": pod(securityContext={"fsGroup": 2**31}),
    "type can't be 'Default'": pod(securityContext={"seccompProfile": {"type": "Default"}}),
    "not 'a b'": pod(metadata={"labels": {"a b": "c"}}),
    "must be a valid label value": pod(nodeSelector={"a": "b/c"}),
    "not 'a/b/c'": pod(metadata={"annotations": {"a/b/c": ""}}),
    "more than 256 KiB": pod(metadata={"annotations": {"a": "x" * (256 << 10)}}),
    "restartPolicy can't be": pod(restartPolicy="Sometimes"),
    "dnsPolicy can't be": pod(dnsPolicy="Host"),
    "with no name server": pod(dnsPolicy="None"),
    "combined with hostPID": pod(hostPID=True, shareProcessNamespace=True),
    "hostname must be a name": pod(hostname="a.b"),
    "priorityClassName must be a DNS name": pod(priorityClassName="High"),
    "must be an IP address": pod(hostAliases=[{"ip": "localhost", "hostnames": ["a"]}]),
    "combined with operator: Exists": pod(tolerations=[{"key": "a", "operator": "Exists", "value": "b"}]),
    "where there is no key": pod(tolerations=[{"effect": "NoSchedule"}]),
    "operator can't be": pod(tolerations=[{"key": "a", "operator": "In"}]),
    "effect can't be": pod(tolerations=[{"key": "a", "effect": "Never"}]),
    "key must be a valid key": pod(tolerations=[{"key": "a b"}]),
    "needs effect: NoExecute": pod(tolerations=[{"key": "a", "tolerationSeconds": 1}]),
    "ephemeralContainers can't be set": pod(ephemeralContainers=[_SIDE]),
}

_NAMED = {"name": "a"}
_CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}

# The same, for pods that are valid unless they are static.
NOT_FOR_STATIC_PODS = {
    "serviceAccountName refers": pod(serviceAccountName="a"),
    "serviceAccount refers": pod(serviceAccount="a"),
    "imagePullSecrets refers": pod(imagePullSecrets=[_NAMED]),
    "resourceClaims refers": pod(resourceClaims=[{**_NAMED, "resourceClaimName": "a"}]),
    "schedulingGates can't be set": pod(schedulingGates=[_NAMED]),
    "not '1 a.b'": _variable(name="1 a.b"),
    "configMapRef refers": _main(envFrom=[{"configMapRef": _NAMED}]),
    "secretRef refers": _main(envFrom=[{"secretRef": _NAMED}]),
    "configMapKeyRef refers": _variable(valueFrom={"configMapKeyRef": {**_NAMED, "key": "k"}}),
    "secretKeyRef refers": _variable(valueFrom={"secretKeyRef": {**_NAMED, "key": "k"}}),
    "[v].configMap refers": _volume(configMap=_NAMED),
    "[v].secret refers": _volume(secret={"secretName": "a"}),
    "csi refers": _volume(csi={"driver": "a"}),
    "azureFile refers": _volume(azureFile={"secretName": "a", "shareName": "a"}),
    "glusterfs refers": _volume(glusterfs={"endpoints": "a", "path": "a"}),
    "persistentVolumeClaim refers": _volume(persistentVolumeClaim={"claimName": "a"}),
    "ephemeral refers": _volume(ephemeral={"volumeClaimTemplate": {"spec": _CLAIM}}),
    "[0].configMap refers": _volume(projected={"sources": [{"configMap": _NAMED}]}),
    "[0].secret refers": _volume(projected={"sources": [{"secret": _NAMED}]}),
    "serviceAccountToken refers": _volume(projected={"sources": [{"serviceAccountToken": {"path": "a"}}]}),
}

# Pods just inside those rules.
VALID = {
    "nothing special": pod(),
    "nulls": pod(metadata={"creationTimestamp": None, "labels": {"a": None}}, container={"args": [None], "env": None}),
    "empty values": pod(container={"imagePullPolicy": ""}, serviceAccountName="", imagePullSecrets=[]),
    "a request at its limit": _requests(cpu="1000m", memory=2**30),
    "odd quantities": _requests(cpu=" +.5e0 ", memory="Mi", **{"ephemeral-storage": "1E"}),
    "a fraction": _requests(cpu=0.25),
    "a volume with no source": _mounts({"mountPath": "/a", "subPath": "b..c"}),
    "a file from an annotation": _file(mode=0o777, fieldRef={"fieldPath": "metadata.annotations['a/b']"}),
    "a projected file": _volume(projected={"sources": [{"downwardAPI": {}}]}),
    "a port for TCP and UDP": pod(
        container={"ports": [{"containerPort": 53}, {"containerPort": 53, "hostPort": 53, "protocol": "UDP"}]},
        hostNetwork=True,
    ),
    "a named port": _probe(tcpSocket={"port": "web-2"}, successThreshold=1, periodSeconds=0),
    "a sidecar": pod(initContainers=[{**_SIDE, "restartPolicy": "Always", "startupProbe": {"grpc": {"port": 1}}}]),
    "a variable twice": _main(env=[{"name": "A_1"}, {"name": "A_1"}]),
    "keys": pod(metadata={"labels": {"a.b/C_d": "x" * 63}, "annotations": {"A.B/c": "any thing"}}),
    "a toleration for all": pod(tolerations=[{"operator": "Exists"}]),
    "an IPv6 alias": pod(hostAliases=[{"ip": "2001:db8::1", "hostnames": ["a"]}]),
}

YAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: web\nspec:\n  containers:\n  - name: main\n    image: i\n"
JSON = json.dumps(pod(), indent="\t")
_FLOW = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: main, image: i}]}}"

# Files that hold a good pod named web.
READABLE = {
    "a byte order mark": YAML.encode("utf-8-sig"),
    "UTF-16": YAML.encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + YAML).encode("utf-16-be"),
    "CRLF": YAML.replace("\n", "\r\n").encode(),
    "CR": YAML.replace("\n", "\r").encode(),
    "YAML 1.1": f"%YAML 1.1\n---\n{YAML}".encode(),
    "a broken second document": f"{YAML}---\na: b: c\n".encode(),
    "a duplicate key": f"kind: Service\n{YAML}".encode(),
    "a tab after a value": YAML.replace("\n", "\t\n").encode(),
    "JSON with tabs": f"\t{JSON}\t\n".encode(),
    "JSON with a byte order mark": JSON.encode("utf-8-sig"),
    "flow style after a comment": f"# comment\n{_FLOW}".encode(),
    "flow style after a byte order mark": _FLOW.encode("utf-8-sig"),
    "a quoted boolean": f"{YAML}    args: ['yes', 1:30, 2024-01-01, =]\n".encode(),
    "an octal mode": f"{YAML}  volumes: [{{name: v, downwardAPI: {{defaultMode: 0644}}}}]\n".encode(),
    "a whole number as a float": f"{YAML}  terminationGracePeriodSeconds: 1e3\n".encode(),
}

# Words of the refusal or problem, and a file that doesn't.
UNREADABLE = {
    "only YAML 1.1": f"%YAML 1.2\n---\n{YAML}".encode(),
    "strict JSON": _FLOW.encode(),
    "not valid JSON": JSON.replace('"web"', '"web",').encode(),
    "a tab": YAML.replace("  name: web", "\tname: web").encode(),
    "is empty": f"---\n---\n{YAML}".encode(),
    "not UTF-8": f"# caf\xe9\n{YAML}".encode("latin-1"),
    "U+001B": f"{YAML}    args: [\x1b]\n".encode(),
    "half a character": f'{YAML}    args: ["\\ud83d\\ude00"]\n'.encode(),
    "has no anchor": f"{YAML}    args: [*all]\n".encode(),
    "a key must be text": f"{YAML}    args: {{{{ args }}}}\n".encode(),
    "<< takes a mapping": f"{YAML}    <<: a\n".encode(),
    "must be a string, not true": f"{YAML}    args: [y]\n".encode(),
    "must be a string, not 1000": f"{YAML}    args: [1e3]\n".encode(),
    "a DaemonSet, not a Pod": YAML.replace("v1", "apps/v1").replace("Pod", "DaemonSet").encode(),
    "apiVersion must be v1": YAML.replace("v1", "v2").encode(),
}
