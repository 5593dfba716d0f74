"""Kubernetes' rules for a pod's fields, alone and together, limited to those that a patch is likely to break.

Each rule takes one struct of the Pod schema, such as a Container, and its path. shape.py has already checked its types.
What is not checked here is still caught on the node, where the kubelet's refusal leads to a rollback.
"""

import ipaddress
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from podpatch.errors import did_you_mean
from podpatch.manifest.compare import FieldPath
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


class Format(NamedTuple):
    name: str
    fits: Callable[[Any], object]
    fix: str


def _pattern(name: str, pattern: str, fix: str) -> Format:
    return Format(name, lambda value: re.fullmatch(pattern, value), fix)


def _between(name: str, low: int, high: int) -> Format:
    return Format(name, lambda value: low <= value <= high, f"Use a number from {low} to {high}.")


def _is_address(value: str) -> bool:
    try:
        return "%" not in str(ipaddress.ip_address(value))
    except ValueError:
        return False


_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LOWER_CASE = "Use lower-case letters, digits and dashes, with a letter or digit at each end."
_NO_PARENT = r"(?s)(?!(.*/)?\.\.(/|\Z))"

NAME = _pattern("a name of at most 63 characters", r"(?=.{1,63}\Z)" + _DNS_LABEL, _LOWER_CASE)
DOMAIN = _pattern("a DNS name", rf"(?=.{{1,253}}\Z){_DNS_LABEL}(\.{_DNS_LABEL})*", _LOWER_CASE)
KEY = _pattern(
    "a valid key",
    rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_KEY_NAME}",
    "Use up to 63 letters, digits, -, _ and ., after an optional DNS name and a slash.",
)
LABEL_VALUE = _pattern("a valid label value", f"({_KEY_NAME})?", "Use up to 63 letters, digits, -, _ and dots.")
_PORT = _between("a port", 1, 65535)
_PORT_NAME = _pattern(
    "a port name of at most 15 characters", rf"(?=.{{1,15}}\Z)(?=.*[a-z])(?!.*--){_DNS_LABEL}", _LOWER_CASE
)
_PORT_OR_NAME = Format(
    "a port or a port's name",
    lambda value: (_PORT_NAME if isinstance(value, str) else _PORT).fits(value),
    "Use a number from 1 to 65535, with no quotes, or the name of one of the container's ports.",
)
# The API server takes any printable name, but for a static pod the kubelet applies the older, stricter rule.
_VARIABLE = _pattern(
    "a variable's name", "[-._a-zA-Z][-._a-zA-Z0-9]*", "Use letters, digits, _, - and ., no digit first."
)
_ID = _between("a user or group ID", 0, 2**31 - 1)
_MODE = Format("a file mode", lambda value: 0 <= value <= 0o777, "Write it in octal with a leading zero, as in 0644.")
_COUNT = Format("zero or more", lambda value: value >= 0, "Remove the minus sign.")
_RELATIVE = _pattern("a relative path without ..", _NO_PARENT + "(?!/).*", "Give the path from the top of the volume.")
_PROBE_NUMBERS = ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold")

_REQUIRED = {
    "Container": ("name", "image"),
    "ContainerPort": ("containerPort",),
    "DownwardAPIVolumeFile": ("path",),
    "EnvVar": ("name",),
    "ExecAction": ("command",),
    "HTTPGetAction": ("port",),
    "HostAlias": ("ip",),
    "HostPathVolumeSource": ("path",),
    "ObjectFieldSelector": ("fieldPath",),
    "SeccompProfile": ("type",),
    "TCPSocketAction": ("port",),
    "Volume": ("name",),
    "VolumeMount": ("name", "mountPath"),
}
# The keys of this table and the next are (struct, field).
_CHOICES = {
    ("Container", "imagePullPolicy"): "Always IfNotPresent Never",
    ("Container", "terminationMessagePolicy"): "File FallbackToLogsOnError",
    ("ContainerPort", "protocol"): "TCP UDP SCTP",
    ("HTTPGetAction", "scheme"): "HTTP HTTPS",
    ("HostPathVolumeSource", "type"): "Directory DirectoryOrCreate File FileOrCreate Socket CharDevice BlockDevice",
    ("PodSpec", "dnsPolicy"): "ClusterFirst ClusterFirstWithHostNet Default None",
    ("PodSpec", "restartPolicy"): "Always OnFailure Never",
    ("SeccompProfile", "type"): "RuntimeDefault Localhost Unconfined",
    ("Toleration", "effect"): "NoSchedule PreferNoSchedule NoExecute",
    ("Toleration", "operator"): "Exists Equal",
    ("VolumeMount", "mountPropagation"): "None HostToContainer Bidirectional",
}
_FORMATS = {
    ("Container", "image"): Format("an image name", lambda value: value == value.strip(), "Remove the outer spaces."),
    ("Container", "name"): NAME,
    ("ContainerPort", "containerPort"): _PORT,
    ("ContainerPort", "hostPort"): _PORT,
    ("ContainerPort", "name"): _PORT_NAME,
    ("DownwardAPIVolumeFile", "mode"): _MODE,
    ("DownwardAPIVolumeFile", "path"): _RELATIVE,
    ("DownwardAPIVolumeSource", "defaultMode"): _MODE,
    ("EnvVar", "name"): _VARIABLE,
    ("HTTPGetAction", "port"): _PORT_OR_NAME,
    ("HostAlias", "ip"): Format("an IP address", _is_address, "Write it like 192.0.2.1."),
    ("HostPathVolumeSource", "path"): _pattern("a path without ..", _NO_PARENT + ".*", "Give the direct path."),
    ("PodSecurityContext", "fsGroup"): _ID,
    ("PodSecurityContext", "runAsGroup"): _ID,
    ("PodSecurityContext", "runAsUser"): _ID,
    ("PodSpec", "hostname"): NAME,
    ("PodSpec", "priorityClassName"): DOMAIN,
    ("SecurityContext", "runAsGroup"): _ID,
    ("SecurityContext", "runAsUser"): _ID,
    ("TCPSocketAction", "port"): _PORT_OR_NAME,
    ("Toleration", "key"): KEY,
    ("Volume", "name"): NAME,
    ("VolumeMount", "subPath"): _RELATIVE,
    **{("Probe", name): _COUNT for name in _PROBE_NUMBERS},
}


def _field_problems(struct: str, value: dict[str, Any], path: FieldPath) -> Iterator[Problem]:
    for name in _REQUIRED.get(struct, ()):
        if not value.get(name):
            # A merge that names no existing container adds one, so a typo in the name ends up here.
            hint = ", or check the container's name: a merge adds one that it can't find" if name == "image" else ""
            yield Problem((*path, name), "is missing", f"Set it{hint}.")
    for name, item in value.items():
        if not item:  # to Go, an empty or zero value is one that is not set
            continue
        if (choices := _CHOICES.get((struct, name), "").split()) and item not in choices:
            fix = did_you_mean(item, choices) or f"Use one of {', '.join(choices)}."
            yield Problem((*path, name), f"can't be {describe_value(item)}", fix)
        if form := _FORMATS.get((struct, name)):
            yield from _format_problems(form, item, (*path, name))


def _format_problems(form: Format, value: Any, path: FieldPath) -> Iterator[Problem]:
    if not form.fits(value):
        yield Problem(path, f"must be {form.name}, not {describe_value(value)}", form.fix)


def rule_problems(pod: Struct) -> Iterator[Problem]:
    yield from api_references(pod)
    for struct, value, path in _structs(pod):
        yield from _field_problems(struct, value, path)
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
    if field.type in STRUCTS and isinstance(value, dict):
        if value.get("$patch") == "delete" or path == ("status",):
            return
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
        yield from _format_problems(KEY, key.lower(), (*path, "annotations", key))
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield Problem((*path, "annotations"), "hold more than 256 KiB", "Mount large files from the host instead.")


def _labels(owner: Struct, name: str, path: FieldPath) -> Iterator[Problem]:
    for key, value in owner.get(name, {}).items():
        yield from _format_problems(KEY, key, (*path, name, key))
        yield from _format_problems(LABEL_VALUE, value, (*path, name, key))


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
