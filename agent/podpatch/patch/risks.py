"""Warnings about changes to a pod that the kubelet accepts, but that may stop the pod or do other harm."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from podpatch.manifest.compare import FieldPath
from podpatch.manifest.pod import PodDict
from podpatch.manifest.quantity import parse_quantity
from podpatch.manifest.rules import host_namespace_of
from podpatch.patch.fields import FieldAddress, ItemKey, get, mappings
from podpatch.patch.merges import follow
from podpatch.patch.model import Patch
from podpatch.patch.target import CONTAINER_LISTS, all_containers, flags_of, mount_holding, mounts_by_path
from podpatch.patch.versions import dotted
from podpatch.programs.command.words import COMMAND_FIELDS, PROBES
from podpatch.programs.control_plane import http_probes
from podpatch.programs.images import image_name, image_version
from podpatch.programs.profile import FlagFinding, Profile
from podpatch.programs.profiles import profile_of
from podpatch.programs.values import Flags
from podpatch.programs.variables import references

_PATH_FLAG_ENDINGS = ("file", "config", "path", "certificate", "key", "authority")
_HOST_PATH = re.compile("/(?!dev/|proc/|sys/|etc/ssl/certs/)[^,]*$")  # those four are in every container
_PLACEMENT = (
    lambda value: True,
    "spec.{} changes where the pod may run",
    "A node that doesn't fit stops the old pod and starts no new one. To choose nodes, use 'nodes'.",
)
_REFUSED_UNLESS_SKIPPED = "Nodes refuse that, unless the patch has `health: {skip: [restarts]}`."
# For a field of the spec: which new values are risky, the cause and the fix.
_SPEC_RISKS: dict[str, tuple[Callable[[Any], bool], str, str]] = {
    **dict.fromkeys(("nodeSelector", "nodeName", "affinity", "tolerations", "os", "runtimeClassName"), _PLACEMENT),
    "hostNetwork": (
        lambda value: not value,
        "this takes the pod off the host's network",
        "There kube-proxy serves no node and is rolled back, and another pod's probes are out of reach.",
    ),
    "restartPolicy": (
        lambda value: value not in (None, "", "Always"),
        "with this restartPolicy, the pod may stay down once it exits",
        _REFUSED_UNLESS_SKIPPED,
    ),
    "activeDeadlineSeconds": (bool, "this deadline stops the pod for good", _REFUSED_UNLESS_SKIPPED),
}
_COMMAND_POINTER = r"/spec/(containers|initContainers)/[0-9]+/(command|args)(?P<item>/[0-9]+)?"
_FLAG = r"(?<!\S)--(\w[\w.-]*)"


class PodRisk(NamedTuple):
    address: FieldAddress
    cause: str
    fix: str
    error: bool = False


def pod_risks(before: PodDict | None, after: PodDict) -> Iterator[PodRisk]:
    """With no manifest, `before` is None and `after` is a merge patch."""
    known = all_containers(before or {})
    for kind in CONTAINER_LISTS:
        for container in mappings(after, "spec", kind):
            name = str(container.get("name"))
            was = known.get(name, {})
            risks = [*_unit_mistakes(was, container)] or [*_raised_requests(was if before else None, container)]
            if before:
                for check in (_downgrade, _removed_probes, _new_probes, _missing_program):
                    risks += check(was, container)
                # Errors first. Three are enough to see the mistake.
                risks += sorted(_unexpanded_variables(was, container), key=lambda risk: not risk.error)[:3]
            yield from (risk._replace(address=("spec", kind, ItemKey(name), *risk.address)) for risk in risks)
    old, new = get(before, "spec") or {}, get(after, "spec") or {}
    for field in old | new:
        if field in _SPEC_RISKS and (before is None or (old.get(field) or None) != (new.get(field) or None)):
            is_risky, cause, fix = _SPEC_RISKS[field]
            if is_risky(new.get(field)):
                yield PodRisk(("spec", field), cause.format(field), fix)
    yield from _sysctls(before, after)


def _sysctls(before: PodDict | None, after: PodDict) -> Iterator[PodRisk]:
    address = ("spec", "securityContext", "sysctls")
    inherited = [sysctl.get("name") for sysctl in mappings(before, *address)]
    for sysctl in mappings(after, *address):
        name = str(sysctl.get("name"))
        shared = host_namespace_of(name)
        if name in inherited:
            continue
        if not shared:
            cause = f"the sysctl {name} is not one of a pod's own, so the kubelet won't admit the pod"
            yield PodRisk(address, cause, "Set it on the node itself.")
        elif before is None and shared == "hostNetwork" and get(after, "spec", shared) is not False:
            cause = f"the sysctl {name} is refused for a pod on the host's network, as most static pods are"
            yield PodRisk(address, cause, "Set it on the node itself.")


def _unit_mistakes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    for side in ("requests", "limits"):
        for resource in ("cpu", "memory", "ephemeral-storage"):
            amount = get(new, "resources", side, resource)
            if amount == get(old, "resources", side, resource) or not (size := parse_quantity(amount)):
                continue
            address, number = ("resources", side, resource), str(amount).rstrip("mMi")
            if resource == "cpu" and str(amount).endswith(("M", "Mi")):
                yield PodRisk(address, f"cpu {amount} is {size:,.0f} cores", f"Did you mean {number}m?")
            elif resource != "cpu" and 0 < size < 1 << 20:
                fix = f"Did you mean {number}Mi?" if number.isdigit() else "Write it like 512Mi."
                yield PodRisk(address, f"{resource} {amount} is only {float(size):g} bytes", fix)


def _downgrade(old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    was, now = (image_version(str(container.get("image"))) for container in (old, new))
    if not was or not now:
        return
    is_same_image = image_name(str(old["image"])) == image_name(str(new["image"]))
    if is_same_image and now < was[: len(now)]:
        fix = "An older version may not know the present flags, or what the newer one has stored."
        yield PodRisk(("image",), f"this downgrades {new.get('name')} from {dotted(was)} to {dotted(now)}", fix)


def _removed_probes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    for probe in PROBES:
        if old.get(probe) and not new.get(probe):
            fix = "The kubelet and podpatch both use the probes to tell whether the pod works."
            yield PodRisk((probe,), f"this removes {new.get('name')}'s {probe}", fix)


def _new_probes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    if any(old.get(name) != new.get(name) for name in PROBES):
        yield from probes_out_of_reach(profile_of(new), flags_of(new) or {}, old, new)


def probes_out_of_reach(profile: Profile, flags: Flags, old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    """New or changed probes that go to one of the program's ports, at an address where it does not listen."""
    for name in PROBES:
        if old.get(name) == new.get(name):
            continue
        alone = {name: new.get(name), "ports": new.get("ports")}
        for probe in (*http_probes(alone), *http_probes(alone, "tcpSocket")):
            hosts = [host for host, port in profile.listeners(flags) if port == probe.port]
            if hosts and not any(map(probe.reaches, hosts)):
                target = probe.host or "the node's address, since it has no host"
                cause = f"{profile.program} has port {probe.port} only on {hosts[0]}, but the {name} goes to {target}"
                yield PodRisk((name,), cause, f"It can't pass: give it `host: {hosts[0]}`.")


def has_no_program(container: dict[str, Any]) -> bool:
    command = container.get("command")
    return isinstance(command, list) and bool(command) and str(command[0]).startswith("-")


def _missing_program(old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    """A merge replaces command and args, though people often expect it to append to them."""
    fix = "A merge replaces command and args as a whole. To set a flag, use 'flags'."
    if has_no_program(new) and not has_no_program(old):
        yield PodRisk(("command",), f"the command of {new.get('name')} will start with a flag, so it can't run", fix)


def _unexpanded_variables(old: dict[str, Any], new: dict[str, Any]) -> Iterator[PodRisk]:
    """The kubelet expands $(VAR) in a value only from the variables above it, and leaves other references as text."""
    inherited = {str(variable.get("name")): variable.get("value") for variable in mappings(old, "env")}
    values = {str(variable.get("name")): variable.get("value") for variable in mappings(new, "env")}
    above: set[str] = set()
    for name, value in values.items():
        referenced = references(str(value)) if value != inherited.get(name) else []
        for other in referenced:
            if other not in above and not re.fullmatch(r"\w+_(SERVICE_HOST|PORT)(_\w+)?", other):  # set for Services
                cause = f"$({other}) in the variable {name} stays as text, since {other} is not defined above it"
                fix = "Write the whole value: a merge replaces the old one, and puts new variables first."
                yield PodRisk(("env", ItemKey(name), "value"), cause, fix, error=other in values)
        above.add(name)


def unmounted_paths(old: dict[str, Any], new: dict[str, Any], before: Flags, after: Flags) -> Iterator[FlagFinding]:
    """Flags that name a file which the container will not find, or a log that will not reach the node."""
    old_mounts, mounts = mounts_by_path(old), mounts_by_path(new)
    for flag in (name for name in after if name.endswith(_PATH_FLAG_ENDINGS)):
        inherited = set(before.get(flag, ()))
        for path in filter(_HOST_PATH.match, after[flag]):
            mount, is_log = mount_holding(mounts, path), flag.endswith(("log-path", "log-file"))
            if path in inherited and (mount or not mount_holding(old_mounts, path)):
                continue
            if not mount and is_log:
                cause = f"no mount covers {path}, so that log stays in the container and is lost when it restarts"
                yield FlagFinding((flag,), cause, "Mount its folder from the node, with `merge`.", error=False)
            elif not mount:
                cause = f"no mount covers {path}, which flag '{flag}' names, so the container won't see the node's file"
                yield FlagFinding((flag,), cause, "Mount it with `merge`, or give its text under 'files'.", error=False)
            elif is_log and mount.get("readOnly"):
                cause = f"the log {path} is in the read-only mount {mount.get('mountPath')}"
                yield FlagFinding((flag,), cause, "Mount a folder for it from the node, with `merge`.", error=False)


def _raised_requests(old: dict[str, Any] | None, new: dict[str, Any]) -> Iterator[PodRisk]:
    fix = "A full node evicts a workload to make room."
    if old is None:
        if get(new, "resources", "requests"):
            yield PodRisk(("resources", "requests"), "this may raise the pod's requests", fix)
        return
    requested = _requested(old)
    for resource, (side, amount) in _requested(new).items():
        was = requested.get(resource, ("", 0))[1]
        if (parse_quantity(amount) or 0) > (parse_quantity(was) or 0):
            cause = f"this raises {new.get('name')}'s {resource} request from {was} to {amount}"
            yield PodRisk(("resources", side, resource), cause, fix)


def _requested(container: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """For each resource, the key that sets its request, and the amount. The request defaults to the limit."""
    requested: dict[str, tuple[str, Any]] = {}
    for side in ("limits", "requests"):
        amounts = get(container, "resources", side)
        if isinstance(amounts, dict):
            requested |= {resource: (side, amount) for resource, amount in amounts.items() if amount is not None}
    return requested


def replaced_command_warnings(patch: Patch, pod: PodDict | None) -> Iterator[str]:
    """Warns where a patch replaces a whole command, which freezes the provider's flags.

    `pod` is the one that the patch is applied to. Without it, the old command is taken to be like the new one.
    """
    for path, old, new in (*_merged_commands(patch, pod), *_operation_commands(patch, pod)):
        if not (flags := _flags_in(old)):
            continue
        cause = "this replaces the whole command, and so freezes the provider's flags: it undoes later changes to them"
        if dropped := [flag for flag in flags if flag not in _flags_in(new)]:
            cause += f". Here it drops {', '.join(dropped)}"
        yield patch.warning(cause, "To set a flag, use 'flags'.", *path)


def _merged_commands(patch: Patch, pod: PodDict | None) -> Iterator[tuple[FieldPath, Any, Any]]:
    for kind in CONTAINER_LISTS:
        for index, container in enumerate(mappings(patch.merge, "spec", kind)):
            name = str(container.get("name"))
            if pod is not None:
                old = all_containers(pod).get(name, {})
            else:
                is_new = "image" in container and name not in (patch.pod, patch.container)
                old = {} if is_new else container
            for field in COMMAND_FIELDS:
                if container.get(field) and not has_no_program(container):  # that has a warning of its own
                    yield ("merge", "spec", kind, index, field), old.get(field), container[field]


def _operation_commands(patch: Patch, pod: PodDict | None) -> Iterator[tuple[FieldPath, Any, Any]]:
    for index, operation in enumerate(patch.json_patch):
        target = re.fullmatch(_COMMAND_POINTER, operation["path"])
        if not target:
            continue
        replacing = ("replace",) if target["item"] else ("replace", "add")  # in a list, `add` inserts
        if operation["op"] not in replacing:
            continue
        old = operation["value"]
        if pod is not None:
            found, old = follow(pod, operation["path"])
            if len(found) < operation["path"].count("/"):
                continue
        is_one_flag = isinstance(old, str) and old.startswith("-")
        if not is_one_flag:
            yield ("jsonPatch", index), old, operation["value"]


def _flags_in(command: Any) -> list[str]:
    """The names of the flags in a list of words, or in a shell's script."""
    words = command if isinstance(command, list) else [command]
    return list(dict.fromkeys(re.findall(_FLAG, " ".join(word for word in words if isinstance(word, str)))))
