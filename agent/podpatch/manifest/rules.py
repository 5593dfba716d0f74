"""Kubernetes' rules about how a pod's fields fit together, for those that a patch may plausibly break.

Every function takes a well-typed struct (see shape.py) and its path. What is not checked here is still caught on the
node, where the kubelet's refusal leads to a rollback.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from podpatch.errors import did_you_mean
from podpatch.manifest.compare import Path
from podpatch.manifest.fields import KEY, LABEL_VALUE, field_faults, format_faults
from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.schema import POD, STRUCTS, Field
from podpatch.manifest.shape import Fault, shown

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


def rule_faults(value: Any, field: Field = POD, path: Path = ()) -> Iterator[Fault]:
    if field.type in STRUCTS:
        yield from _references(field.type, value, path)
        yield from field_faults(field.type, value, path)
        if rule := _RULES.get(field.type):
            yield from rule(value, path)
        for name, item in value.items():
            if path or name != "status":  # the kubelet writes its own
                yield from rule_faults(item, field.child(name), (*path, name))
    elif field.type.startswith("[]"):
        for index, item in enumerate(value):
            yield from rule_faults(item, field.child(index), (*path, index))


def reference_faults(fragment: Any, field: Field = POD, path: Path = ()) -> Iterator[Fault]:
    """The one rule that a part of a pod breaks whatever the rest of it says."""
    if field.type in STRUCTS and isinstance(fragment, dict) and fragment.get("$patch") != "delete":
        yield from _references(field.type, fragment, path)
        for name in fragment:
            if name in STRUCTS[field.type]:
                yield from reference_faults(fragment[name], field.child(name), (*path, name))
    elif field.type.startswith("[]") and isinstance(fragment, list):
        for index, item in enumerate(fragment):
            yield from reference_faults(item, field.child(index), (*path, index))


def _references(struct: str, value: Struct, path: Path) -> Iterator[Fault]:
    for name in _API_OBJECTS.get(struct, "").split():
        if value.get(name) not in (None, "", []):
            cause = "refers to an API object, which a static pod may not do"
            yield Fault((*path, name), cause, "Use a plain value, `files`, or a hostPath volume.")


def _metadata(metadata: Struct, path: Path) -> Iterator[Fault]:
    yield from _labels(metadata, "labels", path)
    annotations = metadata.get("annotations", {})
    for key in annotations:
        yield from format_faults(KEY, key.lower(), (*path, "annotations", key))
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield Fault((*path, "annotations"), "hold more than 256 KiB", "Mount large files from the host instead.")


def _labels(owner: Struct, name: str, path: Path) -> Iterator[Fault]:
    for key, value in owner.get(name, {}).items():
        yield from format_faults(KEY, key, (*path, name, key))
        yield from format_faults(LABEL_VALUE, value, (*path, name, key))


def _spec(spec: Struct, path: Path) -> Iterator[Fault]:
    if not spec.get("containers"):
        yield Fault((*path, "containers"), "is empty", "Leave the pod at least one container.")
    for name in ("ephemeralContainers", "schedulingGates"):
        if spec.get(name):
            yield Fault((*path, name), "can't be set on a static pod", "Remove it.")
    if spec.get("dnsPolicy") == "None" and not spec.get("dnsConfig", {}).get("nameservers"):
        yield Fault((*path, "dnsPolicy"), "is None, with no name server", "Set dnsConfig.nameservers.")
    if spec.get("hostPID") and spec.get("shareProcessNamespace"):
        yield Fault((*path, "shareProcessNamespace"), "can't be combined with hostPID", "Keep one of the two.")
    yield from _labels(spec, "nodeSelector", path)
    containers = [*_items(spec, "containers", path), *_items(spec, "initContainers", path)]
    yield from _repeats(containers, "name")
    yield from _repeats(_items(spec, "volumes", path), "name")
    volumes = {volume.get("name", "") for volume in spec.get("volumes", [])}
    for where, container in containers:
        for mount_path, mount in _items(container, "volumeMounts", where):
            if (name := mount.get("name", "")) and name not in volumes:
                fix = did_you_mean(name, filter(str.isprintable, volumes)) or "Add it to spec.volumes."
                yield Fault((*mount_path, "name"), f"is {shown(name)}, but the pod has no such volume", fix)
    yield from _host_ports(spec, path)
    for where, container in _items(spec, "initContainers", path):
        for name in ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle"):
            if name in container and container.get("restartPolicy") != "Always":
                yield Fault((*where, name), "is not for init containers", "Remove it, or set restartPolicy: Always.")


def _host_ports(spec: Struct, path: Path) -> Iterator[Fault]:
    taken = set()
    for where, container in _items(spec, "containers", path):
        for port_path, port in _items(container, "ports", where):
            inside = port.get("containerPort")
            outside = port.get("hostPort") or (inside if spec.get("hostNetwork") else None)
            if spec.get("hostNetwork") and inside and outside != inside:
                cause = f"is {outside}, but on the host's network it must equal containerPort"
                yield Fault((*port_path, "hostPort"), cause, "Remove it.")
            socket = (port.get("hostIP", ""), port.get("protocol") or "TCP", outside)
            if outside and socket in taken:
                yield Fault(port_path, f"takes the host's port {outside} a second time", "Use another port.")
            taken.add(socket)


def _container(container: Struct, path: Path) -> Iterator[Fault]:
    yield from _repeats(_items(container, "ports", path), "name")
    yield from _repeats(_items(container, "volumeMounts", path), "mountPath")
    security = container.get("securityContext", {})
    if security.get("privileged") and security.get("allowPrivilegeEscalation") is False:
        where = (*path, "securityContext", "allowPrivilegeEscalation")
        yield Fault(where, "can't be false in a privileged container", "Remove it, or set privileged: false.")
    for where, mount in _items(container, "volumeMounts", path):
        if mount.get("mountPropagation") == "Bidirectional" and not security.get("privileged"):
            cause = "is Bidirectional, which needs a privileged container"
            yield Fault((*where, "mountPropagation"), cause, "Use HostToContainer.")
    for name in ("livenessProbe", "startupProbe"):
        if container.get(name, {}).get("successThreshold", 1) > 1:
            yield Fault((*path, name, "successThreshold"), "must be 1", "Remove it.")


def _resources(resources: Struct, path: Path) -> Iterator[Fault]:
    for part in ("requests", "limits"):
        for name, amount in resources.get(part, {}).items():
            if "/" not in name and name not in _RESOURCES and not name.startswith("hugepages-"):
                fix = did_you_mean(name, _RESOURCES) or "Use cpu, memory or ephemeral-storage."
                yield Fault((*path, part, name), "is not a resource", fix)
            if (parse_quantity(amount) or 0) < 0:
                yield Fault((*path, part, name), f"is {amount}, which is negative", "Remove the minus sign.")
    for name, limit in resources.get("limits", {}).items():
        request = resources.get("requests", {}).get(name, limit)
        if (parse_quantity(request) or 0) > (parse_quantity(limit) or 0):
            cause = f"is {request}, above its limit of {limit}"
            yield Fault((*path, "requests", name), cause, "Lower the request, or raise the limit.")


def _variable(variable: Struct, path: Path) -> Iterator[Fault]:
    if variable.get("value") and "valueFrom" in variable:
        yield Fault(path, "has both value and valueFrom", "Set the one that should go to null.")
    yield from _field_reference(variable.get("valueFrom", {}), _VARIABLE_FIELDS, (*path, "valueFrom"))


def _field_reference(owner: Struct, known: tuple[str, ...], path: Path) -> Iterator[Fault]:
    name = owner.get("fieldRef", {}).get("fieldPath")
    if name and name not in known and not re.fullmatch(r"metadata\.(labels|annotations)\['.+'\]", name):
        fix = did_you_mean(name, known) or f"Use one of {', '.join(known)}."
        yield Fault((*path, "fieldRef", "fieldPath"), f"can't be {shown(name)}", fix)


def _volume(volume: Struct, path: Path) -> Iterator[Fault]:
    return _at_most_one([name for name in volume if name != "name"], path)


def _probe(probe: Struct, path: Path) -> Iterator[Fault]:
    handlers = [name for name in ("exec", "grpc", "httpGet", "tcpSocket") if name in probe]
    if not handlers:
        yield Fault(path, "has nothing to check", "Give it exec, grpc, httpGet or tcpSocket.")
    yield from _at_most_one(handlers, path)


def _toleration(toleration: Struct, path: Path) -> Iterator[Fault]:
    exists = toleration.get("operator") == "Exists"
    if exists and toleration.get("value"):
        yield Fault((*path, "value"), "can't be combined with operator: Exists", "Remove one of the two.")
    if not exists and not toleration.get("key"):
        yield Fault((*path, "operator"), "must be Exists where there is no key", "Set it so, or give a key.")
    if "tolerationSeconds" in toleration and toleration.get("effect") != "NoExecute":
        yield Fault((*path, "tolerationSeconds"), "needs effect: NoExecute", "Set that, or remove this.")


def _at_most_one(names: Sequence[str], path: Path) -> Iterator[Fault]:
    if len(names) > 1:
        cause = f"has {' and '.join(sorted(names))}, but may have only one of them"
        yield Fault(path, cause, "A merge keeps what is there: set the one that should go to null.")


def _items(owner: Struct, name: str, path: Path) -> list[tuple[Path, Struct]]:
    return [((*path, name, index), item) for index, item in enumerate(owner.get(name, []))]


def _repeats(items: list[tuple[Path, Struct]], key: str) -> Iterator[Fault]:
    seen = set()
    for path, item in items:
        if item.get(key) and item[key] in seen:
            yield Fault((*path, key), f"is {shown(item[key])} a second time", "Make each one different.")
        seen.add(item.get(key))


_RULES: dict[str, Callable[[Struct, Path], Iterator[Fault]]] = {
    "Container": _container,
    "DownwardAPIVolumeFile": lambda file, path: _field_reference(file, _VOLUME_FIELDS, path),
    "EnvVar": _variable,
    "ObjectMeta": _metadata,
    "PodSpec": _spec,
    "Probe": _probe,
    "ResourceRequirements": _resources,
    "Toleration": _toleration,
    "Volume": _volume,
}
