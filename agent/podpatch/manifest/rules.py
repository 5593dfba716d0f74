"""Kubernetes' rules about how a pod's fields fit together, limited to those that a patch is likely to break.

Each rule takes one struct of the Pod schema, such as a Container, and its path. shape.py has already checked its types.
What is not checked here is still caught on the node, where the kubelet's refusal leads to a rollback.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from podpatch.errors import did_you_mean
from podpatch.manifest.compare import FieldPath
from podpatch.manifest.fields import KEY, LABEL_VALUE, field_problems, format_problems
from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.schema import POD, STRUCTS, Field
from podpatch.manifest.shape import Problem, describe_value

Struct = dict[str, Any]

_MAX_ANNOTATION_BYTES = 256 << 10
_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_METADATA_FIELDS = ("metadata.name", "metadata.namespace", "metadata.uid")
_VOLUME_FIELDS = (*_METADATA_FIELDS, "metadata.labels", "metadata.annotations")
_VARIABLE_FIELDS = (
    *_METADATA_FIELDS,
    *("spec.nodeName", "spec.host", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"),
)
_API_OBJECTS = {
    "EnvFromSource": "configMapRef secretRef",
    "EnvVarSource": "configMapKeyRef secretKeyRef",
    "PodSpec": "serviceAccountName serviceAccount imagePullSecrets resourceClaims",
    "Volume": "azureFile configMap csi ephemeral glusterfs persistentVolumeClaim secret",
    "VolumeProjection": "clusterTrustBundle configMap podCertificate secret serviceAccountToken",
}


def rule_problems(pod: Struct) -> Iterator[Problem]:
    yield from api_references(pod)
    for struct, value, path in _structs(pod):
        yield from field_problems(struct, value, path)
        if rule := _RULES.get(struct):
            yield from rule(value, path)


def api_references(fragment: Struct) -> Iterator[Problem]:
    """References to API objects, which are wrong in any static pod, and so can be found in a merge patch alone."""
    for struct, value, path in _structs(fragment):
        for name in _API_OBJECTS.get(struct, "").split():
            if value.get(name) not in (None, "", []):
                cause = "refers to an API object, which a static pod may not do"
                yield Problem((*path, name), cause, "Use a plain value, `files`, or a hostPath volume.")


def _structs(value: Any, field: Field = POD, path: FieldPath = ()) -> Iterator[tuple[str, Struct, FieldPath]]:
    """Every struct with its type and path, except the pod's status, which the kubelet writes."""
    if field.type in STRUCTS and isinstance(value, dict) and value.get("$patch") != "delete" and path != ("status",):
        yield field.type, value, path
        for name, item in value.items():
            yield from _structs(item, field.child(name), (*path, name))
    elif field.type.startswith("[]") and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _structs(item, field.child(index), (*path, index))


def _metadata(metadata: Struct, path: FieldPath) -> Iterator[Problem]:
    yield from _labels(metadata, "labels", path)
    annotations = metadata.get("annotations", {})
    for key in annotations:
        yield from format_problems(KEY, key.lower(), (*path, "annotations", key))
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield Problem((*path, "annotations"), "hold more than 256 KiB", "Mount large files from the host instead.")


def _labels(owner: Struct, name: str, path: FieldPath) -> Iterator[Problem]:
    for key, value in owner.get(name, {}).items():
        yield from format_problems(KEY, key, (*path, name, key))
        yield from format_problems(LABEL_VALUE, value, (*path, name, key))


def _spec(spec: Struct, path: FieldPath) -> Iterator[Problem]:
    if not spec.get("containers"):
        yield Problem((*path, "containers"), "is empty", "Leave the pod at least one container.")
    for name in ("ephemeralContainers", "schedulingGates"):
        if spec.get(name):
            yield Problem((*path, name), "can't be set on a static pod", "Remove it.")
    if spec.get("dnsPolicy") == "None" and not spec.get("dnsConfig", {}).get("nameservers"):
        yield Problem((*path, "dnsPolicy"), "is None, with no name server", "Set dnsConfig.nameservers.")
    if spec.get("hostPID") and spec.get("shareProcessNamespace"):
        yield Problem((*path, "shareProcessNamespace"), "can't be combined with hostPID", "Keep one of the two.")
    yield from _labels(spec, "nodeSelector", path)
    containers = [*_items(spec, "containers", path), *_items(spec, "initContainers", path)]
    yield from _repeats(containers, "name")
    yield from _repeats(_items(spec, "volumes", path), "name")
    volumes = {volume.get("name", "") for volume in spec.get("volumes", [])}
    for where, container in containers:
        for mount_path, mount in _items(container, "volumeMounts", where):
            if (name := mount.get("name", "")) and name not in volumes:
                fix = did_you_mean(name, filter(str.isprintable, volumes)) or "Add it to spec.volumes."
                yield Problem((*mount_path, "name"), f"is {describe_value(name)}, but the pod has no such volume", fix)
    yield from _host_ports(spec, path)
    yield from _sysctls(spec, path)
    for where, container in _items(spec, "initContainers", path):
        for name in ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle"):
            if name in container and container.get("restartPolicy") != "Always":
                yield Problem((*where, name), "is not for init containers", "Remove it, or set restartPolicy: Always.")


def _sysctls(spec: Struct, path: FieldPath) -> Iterator[Problem]:
    sysctls = _items(spec.get("securityContext", {}), "sysctls", (*path, "securityContext"))
    yield from _repeats(sysctls, "name")
    for where, sysctl in sysctls:
        name = sysctl.get("name", "")
        if (shared := host_namespace_of(name)) and spec.get(shared):
            cause = f"is {describe_value(name)}, which may not be specified when '{shared}' is true"
            yield Problem((*where, "name"), cause, "Set it on the node itself.")


def host_namespace_of(sysctl: str) -> str:
    """The field of a pod's spec that shares the sysctl's namespace with the host. Empty if it has no namespace."""
    if re.match(r"net[./]", sysctl):
        return "hostNetwork"
    return "hostIPC" if re.match(r"kernel[./](sem|shm|msg)|fs[./]mqueue[./]", sysctl) else ""


def _host_ports(spec: Struct, path: FieldPath) -> Iterator[Problem]:
    taken = set()
    for where, container in _items(spec, "containers", path):
        for port_path, port in _items(container, "ports", where):
            inside = port.get("containerPort")
            outside = port.get("hostPort") or (inside if spec.get("hostNetwork") else None)
            if spec.get("hostNetwork") and inside and outside != inside:
                cause = f"is {outside}, but on the host's network it must equal containerPort"
                yield Problem((*port_path, "hostPort"), cause, "Remove it.")
            socket = (port.get("hostIP", ""), port.get("protocol") or "TCP", outside)
            if outside and socket in taken:
                yield Problem(port_path, f"takes the host's port {outside} a second time", "Use another port.")
            taken.add(socket)


def _container(container: Struct, path: FieldPath) -> Iterator[Problem]:
    yield from _repeats(_items(container, "ports", path), "name")
    yield from _repeats(_items(container, "volumeMounts", path), "mountPath")
    security = container.get("securityContext", {})
    if security.get("privileged") and security.get("allowPrivilegeEscalation") is False:
        where = (*path, "securityContext", "allowPrivilegeEscalation")
        yield Problem(where, "can't be false in a privileged container", "Remove it, or set privileged: false.")
    for where, mount in _items(container, "volumeMounts", path):
        if mount.get("mountPropagation") == "Bidirectional" and not security.get("privileged"):
            cause = "is Bidirectional, which needs a privileged container"
            yield Problem((*where, "mountPropagation"), cause, "Use HostToContainer.")
    for name in ("livenessProbe", "startupProbe"):
        if container.get(name, {}).get("successThreshold", 1) > 1:
            yield Problem((*path, name, "successThreshold"), "must be 1", "Remove it.")


def _resources(resources: Struct, path: FieldPath) -> Iterator[Problem]:
    for part in ("requests", "limits"):
        for name, amount in resources.get(part, {}).items():
            if "/" not in name and name not in _RESOURCES and not name.startswith("hugepages-"):
                fix = did_you_mean(name, _RESOURCES) or "Use cpu, memory or ephemeral-storage."
                yield Problem((*path, part, name), "is not a resource", fix)
            if (parse_quantity(amount) or 0) < 0:
                yield Problem((*path, part, name), f"is {amount}, which is negative", "Remove the minus sign.")
    for name, limit in resources.get("limits", {}).items():
        request = resources.get("requests", {}).get(name, limit)
        if (parse_quantity(request) or 0) > (parse_quantity(limit) or 0):
            cause = f"is {request}, above its limit of {limit}"
            yield Problem((*path, "requests", name), cause, "Lower the request, or raise the limit.")


def _variable(variable: Struct, path: FieldPath) -> Iterator[Problem]:
    if variable.get("value") and "valueFrom" in variable:
        yield Problem(path, "has both value and valueFrom", "Set the one that should go to null.")
    yield from _field_reference(variable.get("valueFrom", {}), _VARIABLE_FIELDS, (*path, "valueFrom"))


def _field_reference(owner: Struct, known: tuple[str, ...], path: FieldPath) -> Iterator[Problem]:
    name = owner.get("fieldRef", {}).get("fieldPath")
    if name and name not in known and not re.fullmatch(r"metadata\.(labels|annotations)\['.+'\]", name):
        fix = did_you_mean(name, known) or f"Use one of {', '.join(known)}."
        yield Problem((*path, "fieldRef", "fieldPath"), f"can't be {describe_value(name)}", fix)


def _probe(probe: Struct, path: FieldPath) -> Iterator[Problem]:
    handlers = [name for name in ("exec", "grpc", "httpGet", "tcpSocket") if name in probe]
    if not handlers:
        yield Problem(path, "has nothing to check", "Give it exec, grpc, httpGet or tcpSocket.")
    yield from _at_most_one(handlers, path)


def _toleration(toleration: Struct, path: FieldPath) -> Iterator[Problem]:
    exists = toleration.get("operator") == "Exists"
    if exists and toleration.get("value"):
        yield Problem((*path, "value"), "can't be combined with operator: Exists", "Remove one of the two.")
    if not exists and not toleration.get("key"):
        yield Problem((*path, "operator"), "must be Exists where there is no key", "Set it so, or give a key.")
    if "tolerationSeconds" in toleration and toleration.get("effect") != "NoExecute":
        yield Problem((*path, "tolerationSeconds"), "needs effect: NoExecute", "Set that, or remove this.")


def _at_most_one(names: Sequence[str], path: FieldPath) -> Iterator[Problem]:
    if len(names) > 1:
        cause = f"has {' and '.join(sorted(names))}, but may have only one of them"
        yield Problem(path, cause, "A merge keeps what is there: set the one that should go to null.")


def _items(owner: Struct, name: str, path: FieldPath) -> list[tuple[FieldPath, Struct]]:
    return [((*path, name, index), item) for index, item in enumerate(owner.get(name, []))]


def _repeats(items: list[tuple[FieldPath, Struct]], key: str) -> Iterator[Problem]:
    seen = set()
    for path, item in items:
        if item.get(key) and item[key] in seen:
            yield Problem((*path, key), f"is {describe_value(item[key])} a second time", "Make each one different.")
        seen.add(item.get(key))


_RULES: dict[str, Callable[[Struct, FieldPath], Iterator[Problem]]] = {
    "Container": _container,
    "DownwardAPIVolumeFile": lambda file, path: _field_reference(file, _VOLUME_FIELDS, path),
    "EnvVar": _variable,
    "ObjectMeta": _metadata,
    "PodSpec": _spec,
    "Probe": _probe,
    "ResourceRequirements": _resources,
    "Toleration": _toleration,
    "Volume": lambda volume, path: _at_most_one([name for name in volume if name != "name"], path),
}
