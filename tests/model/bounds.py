"""What the model check explores. Every command with every fault is out of reach, so each bound goes deep in one way."""

from tests.model import events
from tests.model.events import ORDERS, STOPS
from tests.model.search import Bound

QUICK = {
    "a first install, and a fault": Bound((), faults=1),
    "a change, and a command": Bound(("apply bad",), commands=1),
    "a change, and a fault": Bound(("apply bad",), faults=1, stages=(0, 0, 1), max_unavailable=2),
    "a crash, and a fault": Bound(("apply crashing",), faults=1, stages=(0, 0, 0), max_unavailable=2),
    "a rollback, and a fault": Bound(("apply bad", "rollback"), faults=1, max_unavailable=2),
    "a fix that crashes after a rollback, and two orders": Bound(
        ("apply bad", "rollback", "apply crashing"), commands=2, kinds=ORDERS
    ),
    "a change in a freeze, a command and a deleted Lease": Bound(
        ("freeze --all", "apply bad"), commands=1, faults=1, kinds=(*ORDERS, *STOPS, events.lease_deleted)
    ),
}

FULL = QUICK | {
    "a change, and two commands": Bound(("apply bad",), commands=2),
    "a change, a command and a fault": Bound(("apply bad",), commands=1, faults=1),
    "a change, and two faults": Bound(("apply bad",), faults=2, max_unavailable=2),
    "a rollback, a command and a fault": Bound(("apply bad", "rollback"), commands=1, faults=1),
    "a rollback, and three orders": Bound(("apply bad", "rollback"), commands=3, kinds=ORDERS),
}
