"""What the operator has asked for: the DaemonSet's patches and strategy, stops, and `rollback`, `retry` and `promote`.

The three commands append to a list on the Lease, which agents can't write. Each names the patches that it is about,
so a later apply neither ends it nor inherits it.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.annotations import VERSION, Annotations, decode_versioned
from podpatch.core.rollout.removal import Removal
from podpatch.core.rollout.stops import AnnotationPatch, OperatorAction, Resume, Stops, bounded
from podpatch.core.rollout.strategy import Strategy
from podpatch.names import ORDERS_ANNOTATION

KEPT_ORDERS = 16  # the ledger has recorded the older ones


class _Order(OperatorAction, frozen=True, kw_only=True, tag_field="command"):
    id: str  # random
    digest: str  # of the DaemonSet's patches when the command was run


class Rollback(_Order, frozen=True, kw_only=True, tag="rollback"):
    to: str = ""  # the digest that --to-revision named
    force: bool = False


class Retry(_Order, frozen=True, kw_only=True, tag="retry"):
    pass


class Promote(_Order, frozen=True, kw_only=True, tag="promote"):
    stage: int  # the one to open, counted from 0


Order = Rollback | Retry | Promote


class Orders(Struct, frozen=True, kw_only=True):
    desired: str  # the digest of the newest ControllerRevision
    available: frozenset[str] = frozenset()  # the digests of all ControllerRevisions
    strategy: Strategy = Strategy()
    commands: tuple[Order, ...] = ()  # oldest first
    stops: Stops = Stops()  # on the Lease
    resume: Resume | None = None  # on the Lease
    removal: Removal | None = None  # on the Lease, and meant for this DaemonSet

    @property
    def stops_with_removal(self) -> Stops:
        return self.stops.and_also(self.removal.stops) if self.removal else self.stops

    @property
    def is_uninstalling(self) -> bool:
        return self.stops_with_removal.switch is Switch.UNINSTALL

    @property
    def last_retry(self) -> str:
        return next((order.id for order in reversed(self.commands) if isinstance(order, Retry)), "")


def read_commands(annotations: Annotations) -> tuple[Order, ...]:
    """Without any that can't be read."""
    stored = (decode_versioned(annotations.get(ORDERS_ANNOTATION)) or {}).get("orders")
    commands: list[Order] = []
    for fields in stored if isinstance(stored, list) else ():
        with suppress(msgspec.ValidationError):
            commands.append(bounded(msgspec.convert(fields, Order)))
    return tuple(commands)


def order_patch(order: Order, lease: Annotations) -> AnnotationPatch:
    commands = (*read_commands(lease), bounded(order))[-KEPT_ORDERS:]
    return {ORDERS_ANNOTATION: msgspec.json.encode({"version": VERSION, "orders": commands}).decode()}
