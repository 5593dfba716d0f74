"""What is wanted of each pod on a node, from its patch files, its labels and the cluster's orders."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.pod.changes import load, recipe_for
from podpatch.core.pod.decide import after_retry
from podpatch.core.pod.facts import Hold, Wanted
from podpatch.core.pod.state import NodeState, PatchSet
from podpatch.core.report import State
from podpatch.errors import Refusal
from podpatch.patch.document import selects
from podpatch.patch.source import Source

NO_NODE_YET = Hold(State.WAITING, "waiting for this node's labels, which the API server has not given yet")
NO_LABELS = Hold(State.REFUSED, "a patch has a `nodes` selector, and the node's labels are not known. Give --label.")


def remember(memory: NodeState, orders: ClusterView) -> NodeState:
    """Keeps the cluster's last word, and forgets the failures when `retry` has raised its counter."""
    if None not in (memory.retries, orders.retries) and orders.retries != memory.retries:
        memory = retry(memory)
    return replace(
        memory,
        labels=memory.labels if orders.labels is None else dict(orders.labels),
        switch=orders.switch or memory.switch,
        retries=memory.retries if orders.retries is None else orders.retries,
        resumed=memory.resumed if orders.resumed is None else orders.resumed,
    )


def retry(memory: NodeState) -> NodeState:
    return replace(memory, pods={pod: after_retry(record) for pod, record in memory.pods.items()})


@dataclass(frozen=True, kw_only=True)
class Wishes:
    sources: tuple[Source, ...] | Refusal
    labels: Mapping[str, str] | None
    orders: ClusterView
    switch: Switch
    verify: bool
    max_repairs: int
    retry: bool

    @cached_property
    def pods(self) -> set[str]:
        if isinstance(self.sources, Refusal):
            return set()
        return {patch.pod for patch in load(self.sources) if selects(patch, self.labels)}

    def of(self, pod: str) -> Wanted:
        return Wanted(
            patches=self._patches(pod),
            earlier=self._earlier(pod),
            switch=self.switch,
            approvals=self.orders.approvals,
            api_reachable=self.orders.api_reachable,
            verify=self.verify,
            max_repairs=self.max_repairs,
            retry=self.retry,
        )

    def _patches(self, pod: str) -> PatchSet | Hold:
        if isinstance(self.sources, Refusal):
            return Hold(State.REFUSED, str(self.sources))
        # Labels that are not known never mean "not selected", which would revert the pod.
        if self.labels is None and self.orders.approvals is not None:
            return NO_NODE_YET
        if self.labels is None and any(patch.needs_labels for patch in load(self.sources) if patch.pod == pod):
            return NO_LABELS
        return recipe_for(pod, self.sources, self.labels)

    def _earlier(self, pod: str) -> PatchSet | None:
        try:
            return recipe_for(pod, self.orders.previous_patches, self.labels) if self.orders.previous_patches else None
        except Refusal:
            return None
