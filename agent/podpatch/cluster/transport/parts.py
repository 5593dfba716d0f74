"""Earlier names for what is now in `objects`."""

from podpatch.cluster.transport.objects import OBJECT_NAME
from podpatch.cluster.transport.objects import ApiStruct as Part
from podpatch.cluster.transport.objects import OwnerReference as Owner
from podpatch.cluster.transport.objects import StatusCondition as Condition

__all__ = ["OBJECT_NAME", "Condition", "Owner", "Part"]
