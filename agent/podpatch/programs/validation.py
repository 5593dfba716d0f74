"""Validates a change of flags against a program's flag table and its profile.

Only problems that the change introduces are reported. The provider's manifest is known to run, and its build of the
program may have flags and feature gates that the table lacks.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from podpatch.manifest.quantity import parse_quantity
from podpatch.programs.command.words import ContainerDict, env_of
from podpatch.programs.flag_table import NO_TABLE, REPEATABLE, FlagTable, nearest_table, tables_of
from podpatch.programs.hints import fuller_name_hint, same_name_hint
from podpatch.programs.profile import FlagFinding, FlagSet, Profile, Rule
from podpatch.programs.values import (
    Flags,
    is_address,
    last,
    parse_boolean,
    parse_decimal,
    parse_duration,
    parse_float32,
    parse_int32,
    parse_integer,
    parse_ip,
)
from podpatch.programs.variables import references

_UNSIGNED = "a whole number from 0 up, with no unit"
_URL = r"\s*(https?://[^/,]*:[0-9]*|unixs?://[^,]+)\s*"
# For each type of flag: a test of a value, and a description of the valid ones.
_TYPES: Mapping[str, tuple[Callable[[str], object], str]] = {
    "bool": (lambda text: parse_boolean(text) is not None, "true or false"),
    "duration": (
        lambda text: (seconds := parse_duration(text)) is not None and abs(seconds) < 2**63 / 1e9,
        "a duration with its unit, such as 30s or 1m30s",
    ),
    "int32": (lambda text: parse_int32(text) is not None, "a whole number below 2147483648"),
    "int": (lambda text: parse_integer(text) is not None, "a whole number, with no unit"),
    "uint": (lambda text: text[:1].isdigit() and parse_integer(text, 0, 2**64 - 1) is not None, _UNSIGNED),
    "float": (lambda text: parse_float32(text) is not None, "a number"),
    "float32": (lambda text: parse_float32(text) is not None, "a number"),
    "Level": (lambda text: (level := parse_decimal(text)) is not None and level >= 0, "a whole number from 0 up"),
    "ip": (lambda text: not text or parse_ip(text) is not None, "an IP address"),
    "ipport": (
        lambda text: not text or is_address(text),
        "an IP and a port, such as 0.0.0.0:10249 or [::]:10249",
    ),
    "quantity": (lambda text: parse_quantity(text) is not None, "a size such as 512 or 2Ki"),
    "port-range": (lambda text: re.fullmatch(r"([0-9]+([-+][0-9]+)?)?", text), "a range such as 100-200"),
    "portRange": (lambda text: re.fullmatch(r" *([0-9]+([-+][0-9]+)?)? *", text), "a range such as 30000-32767"),
    "urls": (lambda text: re.fullmatch(rf"\*?|{_URL}(,{_URL})*", text), "URLs with a port and no path, between commas"),
    "pattern=N,...": (lambda text: re.fullmatch(r"([^=,]+=\+?[0-9]+(,|\Z)|,)*", text), "pattern=N,pattern=N"),
}
_ALPHA_LOGGING = re.compile(r"log-(json|text)-(split-stream|info-buffer-size)")


def validate_flags(
    profile: Profile,
    before: Flags,
    after: Flags,
    version: tuple[int, ...] | None,
    containers: tuple[ContainerDict, ContainerDict] = ({}, {}),
    *,
    complete: bool = True,
    newest: tuple[int, ...] | None = None,
) -> list[FlagFinding]:
    """The problems that the change introduces, errors first. Each names the one changed flag that causes it.

    With no manifest, `complete` is False, `after` is one patch's flags, and `version` and `newest` are the
    first and last versions that it is for. `containers` is the container before and after the change.
    """
    table = nearest_table(profile.program, version if complete else newest)
    # The version is ignored if there is no table to compare it with, or the patch is for several that have tables.
    if table is NO_TABLE or (not complete and (version or ())[:2] <= table.minor):
        version = None

    def flag_set(flags: Flags, container: ContainerDict) -> FlagSet:
        ignored = set(profile.ignored(flags))
        in_effect = {name: values for name, values in flags.items() if values and name not in ignored}
        return FlagSet(profile.program, in_effect, version, table, complete, container)

    old_env, env = (_env_flags(profile, table, container) for container in containers)
    found = [
        FlagFinding((name,), f"{profile.program} refuses '{name}' both as a flag and in its env", "Set only the flag.")
        for name in env
        if name in after and not (name in old_env and name in before)
    ]
    before, after = {**old_env, **before}, {**env, **after}
    changed = {name for name in before | after if list(before.get(name, ())) != list(after.get(name, ()))}
    if not changed and not found:
        return []
    changed |= {finding.flags[0] for finding in found}

    was, now = flag_set(before, containers[0]), flag_set(after, containers[1])
    table_rules: list[Rule] = [partial(_table_rules, profile), _gate_rules, _exit_rules, _logging_rules]
    rules = profile.rules if table is NO_TABLE else (*table_rules, *profile.rules)
    inherited = {finding.cause for rule in rules for finding in rule(was)}
    found += (finding for rule in rules for finding in rule(now) if finding.cause not in inherited)
    found += _config_file_rules(profile, before, after, changed)
    if not any(finding.error for finding in found):
        found += _risks(profile, was, now)
    attributed = []
    for finding in found:
        causes = [name for name in (*finding.flags, profile.config_file[0]) if name in changed]
        if causes:
            attributed.append(finding._replace(flags=(causes[0],)))
    return sorted(dict.fromkeys(attributed), key=lambda finding: not finding.error)


def _env_flags(profile: Profile, table: FlagTable, container: ContainerDict) -> dict[str, list[str]]:
    if not profile.env_prefix:
        return {}
    env = env_of(container)
    names = {flag: profile.env_prefix + flag.upper().replace("-", "_") for flag in table.types}
    return {flag: [env[name]] for flag, name in names.items() if env.get(name)}


def _risks(profile: Profile, before: FlagSet, after: FlagSet) -> Iterator[FlagFinding]:
    for rule in profile.risk_rules:
        yield from rule(before, after)
    warned = set()
    for flag, describe, consequence, default, unless in profile.risks:
        old, new = (given.items(flag) or ([default] if default else []) for given in (before, after))
        if flag in warned or old == new or after.value(unless):
            continue
        if change := describe(old, new):
            warned.add(flag)
            where = "" if after.complete or flag not in before.flags else "on kubeadm's manifest, "
            yield FlagFinding((flag,), f"{where}this {change} '{flag}'", consequence, error=False)


def needs_gate(given: FlagSet, name: str, gate: str) -> Iterator[FlagFinding]:
    """Reports the flag `name` if the feature gate that its value needs is off."""
    gates = gates_of(given)
    stage, _, default = given.table.gates.get(gate, "").partition(" ")
    if given.complete and parse_boolean(gates.get(gate, gates.get(f"All{stage.title()}", default))) is False:
        cause = f"{given.title} takes {name}={given.value(name)} only with feature gate {gate}"
        yield FlagFinding((name, "feature-gates"), cause, f"Add `feature-gates: {{{gate}: true}}`.", error=given.exact)


def _table_rules(profile: Profile, given: FlagSet) -> Iterator[FlagFinding]:
    types = given.table.types
    env = {name.lower().replace("_", "-"): name for name in env_of(given.container)}
    for name, values in given.flags.items():
        if name not in types:
            fix = f"{env[name]} is in the container's env: change it with `merge`." if name in env else ""
            yield _unknown_flag(profile, given, name, fix or _flag_hint(profile, given, name))
            continue
        for value in values:
            if not references(value):
                yield from _value_rules(given, name, value)
        if len(set(values)) > 1 and types[name] not in REPEATABLE:
            fix = "Give it one value, with commas between the parts if it takes several."
            cause = f"{given.program} uses only the last of the values of '{name}'"
            yield FlagFinding((name,), cause, fix, error=False)


def _unknown_flag(profile: Profile, given: FlagSet, name: str, fix: str) -> FlagFinding:
    having = [table.minor for table in tables_of(given.program) if name in table.types]
    was_removed = bool(having) and having[-1] < given.table.minor
    if was_removed and not given.complete:
        cause = "{} has the flag '{}' only up to {}.{}".format(given.program, name, *having[-1])
        fix = f"Keep the patch to those versions with `versions`, or an upgrade ends it. {fix}".strip()
        return FlagFinding((name,), cause, fix, error=False)
    is_typo = not having and _is_typo(name, given.table.types)
    if not given.exact:
        error = is_typo and not (given.complete or given.newer or profile.adds_flags_in_patch_releases)
    elif profile.adds_flags_in_patch_releases:
        comes_later = bool(having) and (given.version or ()) <= given.table.version
        error = is_typo or was_removed or comes_later
    else:
        error = True
    return _unknown(given, name, f"flag {name!r}", fix, error=error)


def _flag_hint(profile: Profile, given: FlagSet, name: str) -> str:
    if hint := profile.retired_flags.get(name) or same_name_hint(name, given.table.types):
        return hint
    if any(name in table.types for table in tables_of(given.program)):
        return ""  # another version has this very flag, so no word is missing from its name
    value = given.value(name)
    return fuller_name_hint(name, [other for other in given.table.types if not any(_value_rules(given, other, value))])


def _value_rules(given: FlagSet, name: str, value: str) -> Iterator[FlagFinding]:
    kind, choices = given.table.types[name], given.table.choices.get(name)
    if kind in _TYPES and not _TYPES[kind][0](value):
        cause = f"{given.program}'s flag '{name}' can't be {value!r}"
        yield FlagFinding((name,), cause, f"It takes {_TYPES[kind][1]}.")
    elif choices:
        items = [value]
        if kind == "strings":
            items = value.split(",") if value else []
        for item in items:
            if item not in choices:
                yield unknown_choice(given, name, item, choices)
    elif name == "show-hidden-metrics-for-version" and given.exact:
        previous = f"{given.table.minor[0]}.{given.table.minor[1] - 1}"
        if value not in ("", previous):
            cause = f"{given.title} can't show the hidden metrics of {value!r}"
            yield FlagFinding((name,), cause, f"It takes only the version before its own, {previous}.")


def unknown_choice(given: FlagSet, name: str, item: str, choices: Collection[str]) -> FlagFinding:
    cause = f"{given.program}'s flag '{name}' can't hold {item!r}"
    if item.strip() in choices and item.strip():
        return FlagFinding((name,), cause, "Remove the space: it counts as part of the name.")
    if item.strip("\"'") in choices and item.strip("\"'"):
        return FlagFinding((name,), cause, "Remove the quotes: they count as part of the name.")
    fix = same_name_hint(item, choices) or f"It takes {', '.join(filter(None, choices))}."
    return _unknown(given, name, f"{name} {item!r}", fix, error=given.exact)


def _unknown(given: FlagSet, flag: str, what: str, fix: str, *, error: bool) -> FlagFinding:
    if error:
        fix = fix or "Remove it, or keep the patch to the versions that have it with `versions`."
        return FlagFinding((flag,), f"{given.title} has no {what}", fix)
    cause = f"podpatch knows no {what} in {given.title}, and can't tell whether this image has it"
    fix = fix or f"If it hasn't, {given.program} exits and the node rolls back."
    return FlagFinding((flag,), cause, fix, error=False)


def _is_typo(word: str, known: Collection[str]) -> bool:
    """Whether a name differs from a known one only in case or by one letter, and so is unlikely to be a new one."""

    def shortened(name: str) -> set[str]:
        return {name.lower()[:at] + name.lower()[at + 1 :] for at in range(len(name) + 1)}

    near = [name for name in known if abs(len(name) - len(word)) <= 1]
    return len(word) >= 8 and any(shortened(word) & shortened(name) for name in near)


def gates_of(given: FlagSet) -> dict[str, str]:
    items = given.items("feature-gates") if "feature-gates" in given.table.types else []
    pairs = [item.partition("=") for item in items if item]
    # From 1.31, the control plane's programs also take a component's name in front.
    prefix = "kube:" if given.table.types.get("feature-gates") == "colonSeparatedMultimapStringString" else ""
    return {name.strip().removeprefix(prefix): value.strip() for name, _, value in pairs}


def _gate_rules(given: FlagSet) -> Iterator[FlagFinding]:
    known = given.table.gates
    for gate, value in gates_of(given).items():
        stage, _, default = known.get(gate, "").partition(" ")
        if references(gate + value):
            continue
        if parse_boolean(value) is None:
            cause = f"feature gate {gate!r} can't be {value!r}"
            yield FlagFinding(("feature-gates",), cause, "It takes true or false.")
        elif not stage:
            error = given.exact and _is_surely_refused(given, gate)
            yield _unknown(given, "feature-gates", f"feature gate {gate!r}", same_name_hint(gate, known), error=error)
        elif stage == "locked" and parse_boolean(value) != parse_boolean(default):
            cause = f"{given.title} has feature gate {gate!r} locked to {default}"
            yield FlagFinding(("feature-gates",), cause, "Remove it.", error=given.exact)


def _is_surely_refused(given: FlagSet, gate: str) -> bool:
    """Whether a feature gate that is not in the table is certain to be refused.

    Often it is not: --help omits gates that have graduated, and patch releases and providers' builds add some.
    """
    if having := [table.minor for table in tables_of(given.program) if gate in table.gates]:
        return having[0] < given.table.minor or (given.version or ()) <= given.table.version
    return not gate.isalnum() or _is_typo(gate, given.table.gates)


def _exit_rules(given: FlagSet) -> Iterator[FlagFinding]:
    """Refuses the flags that make a program exit instead of running."""
    for name in ("cleanup", "init-only", "help", "version", "write-config-to"):
        value = given.value(name) if name in given.table.types else ""
        is_on = bool(value) if name == "write-config-to" else parse_boolean(value)
        if is_on or value == "raw":  # as in --version=raw
            cause = f"with '{name}', {given.program} does that one job and exits"
            yield FlagFinding((name,), cause, "Remove it: the pod has to keep running.")


def _logging_rules(given: FlagSet) -> Iterator[FlagFinding]:
    if given.value("logging-format") == "json":
        yield from needs_gate(given, "logging-format", "LoggingBetaOptions")
        if given.value("vmodule"):
            cause = "'vmodule' works only with the text log format"
            yield FlagFinding(("vmodule", "logging-format"), cause, "Remove one.")
    for name in filter(_ALPHA_LOGGING.fullmatch, given.flags):
        if parse_boolean(given.value(name)) or parse_quantity(given.value(name)):
            yield from needs_gate(given, name, "LoggingAlphaOptions")


def _config_file_rules(
    profile: Profile, before: Flags, after: Flags, changed: Collection[str]
) -> Iterator[FlagFinding]:
    flag = profile.config_file[0]
    if not (file := last(after, flag)):
        return
    ignored = profile.ignored({**before, **after} if last(before, flag) else after)
    for name in ignored:
        if name in changed:
            cause = f"{profile.program} ignores the flag '{name}' when it has --{flag}"
            yield FlagFinding((name,), cause, f"Change the setting in {file!r} instead.")
    if not last(before, flag) and (lost := [name for name in ignored if name not in changed]):
        cause = f"with --{flag}, {profile.program} ignores these flags of the manifest: {', '.join(lost)}"
        yield FlagFinding((flag,), cause, "Make sure that the file has those settings.", error=False)
