"""The operator's off switch, on a Node or on the Lease. It is one plain word, so `kubectl annotate` can set it too.

No annotation means that the agent runs.
"""

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.annotations import Annotations
from podpatch.names import SWITCH_ANNOTATION


def read_switch(annotations: Annotations) -> Switch:
    return parse_switch(annotations.get(SWITCH_ANNOTATION, ""))


def parse_switch(word: str) -> Switch:
    try:
        return Switch(word.strip().lower() or Switch.RUN)
    except ValueError:
        return Switch.PAUSE  # somebody meant to stop something


def switch_for(node: Annotations, lease: Annotations) -> Switch:
    """The stronger of the two. So one node can't be resumed while the fleet is paused, and `resume NODE` refuses."""
    return max(read_switch(node), read_switch(lease), key=list(Switch).index)
