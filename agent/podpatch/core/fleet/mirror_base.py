"""Works out a patched pod's base from its mirror pod and the node's report, for a user who may not exec into agents.

The mirror pod is the manifest that runs, with the API server's defaults added. The report's overrides give the
provider's value of each flag and field that a patch changed. Undoing those gives the base.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podpatch.core.pod.overrides import HAND_EDIT, HIDDEN
from podpatch.core.report import Override, PodReport
from podpatch.errors import Refusal
from podpatch.manifest.pod import PodDict
from podpatch.manifest.stamp import annotated_hash, without_identity
from podpatch.patch.fields import FieldAddress, ItemKey, address_text, is_keyed, item_keys, merge_key
from podpatch.patch.files import VOLUME, without_files
from podpatch.patch.flags import edit_flags
from podpatch.patch.target import with_container

# The fields that the API server fills in inside a container, probe, port, variable or volume.
_DEFAULTED = frozenset(
    {"imagePullPolicy", "resources", "terminationMessagePath", "terminationMessagePolicy"}
    | {"failureThreshold", "periodSeconds", "scheme", "successThreshold", "timeoutSeconds"}
    | {"apiVersion", "defaultMode", "divisor", "hostPort", "protocol", "type"}
)
_NOT_IN_THE_POD = ("mode", "files[", "mode of files[")  # `without_files` undoes the last two
_CUT_SHORT = "... "  # in a text that was too long for the report, and in the row that counts those left out


class BaseAndRunning(NamedTuple):
    base: PodDict
    running: PodDict


def base_of_mirror(mirror: PodDict, report: PodReport | None) -> BaseAndRunning:
    """Raises Refusal, with the reason as its cause, where the two can't tell."""
    by_patches = [override for override in (report.overrides if report else ()) if override.patch != HAND_EDIT]
    overrides = [override for override in by_patches if not override.field.startswith(_NOT_IN_THE_POD)]
    revision = annotated_hash(mirror)
    if not revision and not by_patches:
        return BaseAndRunning(mirror, mirror)
    if report is None or report.revision != revision:
        raise Refusal("its mirror pod and the node's report are not about the same manifest")
    for override in overrides:
        _check_provider_value(override)

    added = {override.field for override in overrides if override.provider is None}
    running = _without_defaults((), mirror, added)
    fields = {override.field: override for override in overrides if not override.field.startswith("--")}
    base = _undo_fields((), without_files(without_identity(running))[0], fields, added)
    for field, override in fields.items():
        if override.provider is not None:
            raise Refusal(f"its mirror pod has no place for the provider's {field}")
    return BaseAndRunning(_undo_flags(base, overrides), running)


def _check_provider_value(override: Override) -> None:
    provider = override.provider or ""
    if _CUT_SHORT in override.field:
        raise Refusal("the node's report has no room for all that the patches change")
    is_repeated_flag = override.field.startswith("--") and ", " in provider
    if provider == HIDDEN or _CUT_SHORT in provider or is_repeated_flag:
        raise Refusal(f"the node's report does not give the provider's exact {override.field}")


def _undo_flags(pod: PodDict, overrides: Sequence[Override]) -> PodDict:
    flags = {override.field[2:]: override.provider for override in overrides if override.field.startswith("--")}
    containers = pod["spec"]["containers"]
    index = next(
        (index for index, container in enumerate(containers) if container["name"] == pod["metadata"]["name"]), 0
    )
    return with_container(pod, ("containers", index), edit_flags(containers[index], flags, {}))


def _undo_fields(address: FieldAddress, value: Any, fields: dict[str, Override], added: set[str]) -> Any:
    """The provider's version of one part of the pod, or None if it had none. Takes what it undoes out of `fields`."""
    if override := fields.pop(address_text(address), None):
        return _typed_like(value, override.provider)
    if _is_added(address, value, added):
        return None
    parts = {key: _undo_fields((*address, key), part, fields, added) for key, part in _parts(address, value).items()}
    return _joined(value, parts)


def _typed_like(running: Any, provider: str | None) -> Any:
    try:
        return provider if provider is None or isinstance(running, str) else json.loads(provider)
    except ValueError:  # a port may be a number or a name
        return provider


def _without_defaults(address: FieldAddress, value: Any, added: set[str], is_inside: bool = False) -> Any:
    """What a patch has added, such as a volume, loses its defaults, or the same patch would seem to remove them."""
    if address_text(address) in added:
        return value
    is_files_volume = address == ("spec", "volumes", ItemKey(VOLUME))
    is_chosen_mode = address[-1:] == ("defaultMode",) and value != 0o644
    if is_inside and address[-1] in _DEFAULTED and not is_chosen_mode and not _holds_added(address, added):
        return None
    is_inside = is_inside or is_files_volume or _is_added(address, value, added)
    if is_inside and address[-1] == "items":  # a list with no merge key, in the volume of files
        return [_without_defaults((*address, "item"), item, added, is_inside) for item in value]
    parts = _parts(address, value).items()
    return _joined(value, {key: _without_defaults((*address, key), part, added, is_inside) for key, part in parts})


def _is_added(address: FieldAddress, value: Any, added: set[str]) -> bool:
    """Whether patches have added this part as a whole: all in it is theirs, or a default, or its merge key."""
    if address_text(address) in added:
        return True
    own_key = merge_key(address[:-1]) if address and isinstance(address[-1], ItemKey) else ""
    others = {key: part for key, part in _parts(address, value).items() if key != own_key and key not in _DEFAULTED}
    return _holds_added(address, added) and all(_is_added((*address, key), part, added) for key, part in others.items())


def _holds_added(address: FieldAddress, added: set[str]) -> bool:
    text = address_text(address)
    return any(field.startswith((f"{text}.", f"{text}[")) for field in added)


def _parts(address: FieldAddress, value: Any) -> Mapping[Any, Any]:
    """A mapping's fields, or a list's items by their merge key. Any other value has none."""
    if isinstance(value, list) and is_keyed(address, value):
        return dict(zip(item_keys(address, value), value, strict=True))
    return value if isinstance(value, dict) else {}


def _joined(original: Any, parts: Mapping[Any, Any]) -> Any:
    """The reverse of `_parts`, without those that are None."""
    if not parts:
        return original
    kept = {key: part for key, part in parts.items() if part is not None}
    return kept if isinstance(original, dict) else list(kept.values())
