"""Kubernetes quantities, such as 100m and 1.5Gi."""

import re
from decimal import Decimal

_QUANTITY = re.compile(r"([-+]?)([0-9]{0,99}(?:\.[0-9]{0,99})?)(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?[0-9]{1,5}))?")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


def parse_quantity(value: object) -> Decimal | None:
    """None if it is not a quantity. Like Kubernetes, this takes a unit with no number as zero."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    text = str(value).strip()
    found = _QUANTITY.fullmatch(text)
    if not text or not found:
        return None
    sign, digits, binary, decimal, exponent = found.groups()
    number = Decimal(f"{sign}0{digits}e{exponent or _POWERS_OF_TEN.get(decimal, 0)}")
    if binary:
        number *= 1024 ** ("KMGTPE".index(binary) + 1)
    return number
