"""Kubernetes' rules for the single fields that a patch may plausibly set. Keys are (struct, field)."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podpatch.errors import did_you_mean
from podpatch.manifest.compare import FieldPath
from podpatch.manifest.shape import Problem, describe_value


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


def field_problems(struct: str, value: dict[str, Any], path: FieldPath) -> Iterator[Problem]:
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
            yield from format_problems(form, item, (*path, name))


def format_problems(form: Format, value: Any, path: FieldPath) -> Iterator[Problem]:
    if not form.fits(value):
        yield Problem(path, f"must be {form.name}, not {describe_value(value)}", form.fix)
