"""Parts of API objects. Each reader names only the fields that it needs, so that thousands of objects stay small."""

import re

from msgspec import Struct

OBJECT_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


class Part(Struct, frozen=True, rename="camel"):
    pass


class Owner(Part, frozen=True):
    kind: str = ""
    name: str = ""


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
