"""What patches would do to the nodes of a snapshot. Nodes with the same base and patches are rendered once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from podpatch.core.fleet.snapshot import SnapshotIndex
from podpatch.core.network import NodeNetwork
from podpatch.core.pod.lifetime import lifetime_problem
from podpatch.core.pod.network_flags import network_problem
from podpatch.errors import Refusal, did_you_mean
from podpatch.manifest.pod import Manifest
from podpatch.manifest.stamp import content_hash
from podpatch.patch.document import Patch, selects
from podpatch.patch.health import combined_health
from podpatch.patch.render import render
from podpatch.patch.summary import Difference, mode_difference, pending_differences
from podpatch.patch.versions import Version


@dataclass(frozen=True)
class RenderResult:
    manifest: Manifest | None = None  # None if the node would refuse
    problem: str = ""  # what would make `status` fail
    skipped: tuple[str, ...] = ()
    mode: int | None = None
    warnings: tuple[str, ...] = ()
    applied: tuple[Patch, ...] = ()


@dataclass(frozen=True)
class PodForecast:
    pod: str
    base: Manifest | None  # None if these nodes have no such pod
    old: RenderResult
    new: RenderResult
    upgraded: RenderResult | None  # the new patches on another version of Kubernetes
    nodes: list[str] = field(default_factory=list)

    @property
    def before(self) -> Manifest | None:
        """Nodes that refuse the old patches are taken to run their base."""
        return self.old.manifest or self.base

    @property
    def restarts(self) -> bool:
        return bool(
            self.before and self.new.manifest and content_hash(self.before.pod) != content_hash(self.new.manifest.pod)
        )

    @property
    def warnings(self) -> set[str]:
        return {*self.new.warnings, *(self.upgraded.warnings if self.upgraded else ())}

    @property
    def differences(self) -> tuple[Difference, ...]:
        if not (self.base and self.before and self.new.manifest):
            return ()
        in_pod = pending_differences(self.before.pod, self.base.pod, self.new.applied)
        return (*in_pod, *mode_difference(self.old.mode, self.new.applied))

    @property
    def fails(self) -> bool:
        return bool(self.new.problem or (self.upgraded and self.upgraded.problem))


def forecast(
    index: SnapshotIndex,
    bases: Mapping[str, Manifest],  # by file name
    new: Sequence[Patch],
    old: Sequence[Patch],
    upgrade: Version | None,
) -> list[PodForecast]:
    """Failures first, then by the number of nodes."""
    cases: dict[object, PodForecast] = {}
    for group in index.groups:
        for node, labels in group.nodes():
            for pod in dict.fromkeys(patch.pod for patch in (*new, *old)):
                now, before = (
                    tuple(patch for patch in patches if patch.pod == pod and selects(patch, labels))
                    for patches in (new, old)
                )
                base = bases[group.pods[pod]] if pod in group.pods else None
                if not now and not (before and base):
                    continue
                key = (pod, group.pods.get(pod), now, before)
                if key not in cases:
                    cases[key] = _case(pod, base, list(group.pods), now, before, labels, upgrade)
                case = cases[key]
                if problem := _refusal(case, index.networks.get(node, NodeNetwork())):
                    refused = replace(case, new=RenderResult(problem=f"on {node}, {problem}."), upgraded=None, nodes=[])
                    case = cases.setdefault((key, "refused"), refused)
                case.nodes.append(node)
    return sorted((case for case in cases.values() if case.nodes), key=lambda case: (not case.fails, -len(case.nodes)))


def unused_patches(index: SnapshotIndex, patches: Sequence[Patch]) -> list[Patch]:
    every_label_set = [labels for group in index.groups for _, labels in group.nodes()]
    return [patch for patch in patches if not any(selects(patch, labels) for labels in every_label_set)]


def _refusal(case: PodForecast, network: NodeNetwork) -> str:
    if not (case.base and case.before and case.new.manifest):
        return ""
    patched, accepted, skip = case.new.manifest, (case.base, case.before), combined_health(case.new.applied).skip
    return network_problem(patched, accepted, network, skip) or lifetime_problem(patched, accepted, skip)


def _case(
    pod: str,
    base: Manifest | None,
    present: Sequence[str],
    new: Sequence[Patch],
    old: Sequence[Patch],
    labels: Mapping[str, str],
    upgrade: Version | None,
) -> PodForecast:
    if base is None:
        missing = new[0].refusal(f"these nodes have no static pod {pod}", did_you_mean(pod, present), "pod")
        return PodForecast(pod, None, RenderResult(), RenderResult(problem=str(missing)), None)
    # Other pods, such as etcd, have versions of their own.
    upgraded = _render(base, new, labels, upgrade) if upgrade and pod.startswith("kube-") else None
    return PodForecast(pod, base, _render(base, old, labels), _render(base, new, labels), upgraded)


def _render(
    base: Manifest, patches: Sequence[Patch], labels: Mapping[str, str], version: Version | None = None
) -> RenderResult:
    try:
        rendered = render(base, patches, labels, version=version)
    except Refusal as refusal:
        return RenderResult(problem=str(refusal))
    skips = [f"{patch.name} is skipped: {why}" for patch, why in rendered.skipped]
    if skips and not rendered.applied:
        return RenderResult(rendered.manifest, f"no patch is left: {'; '.join(skips)}")
    return RenderResult(rendered.manifest, "", tuple(skips), rendered.mode, rendered.warnings, rendered.applied)
