"""One module for each program that podpatch knows. To add one, add a module that is named after its executable and
defines PROFILE. A module is imported only when a container runs that executable.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from podpatch.errors import Refusal
from podpatch.programs.command.invocation import programs_run
from podpatch.programs.command.words import ContainerDict
from podpatch.programs.images import image_name
from podpatch.programs.profile import MetricsAddress, Profile

__all__ = ["MetricsAddress", "Profile", "executable_of", "profile_named", "profile_of"]

# For any other program. Its flags are not validated, and the pod's own probes are its health check.
_DEFAULT = Profile(program="")


def profile_of(container: ContainerDict) -> Profile:
    """The profile of the program that the container runs, whatever the pod is called. Never raises."""
    return profile_named(executable_of(container) or "")


def profile_named(executable: str) -> Profile:
    if executable not in _executables():
        return _DEFAULT
    profile: Profile = import_module(f"{__name__}.{executable.replace('-', '_')}").PROFILE
    return profile


def executable_of(container: ContainerDict) -> str | None:
    """Which executable with a profile the container runs, if any."""
    try:
        running, readable = programs_run(container, _executables()), True
    except Refusal:
        running, readable = [], False
    if running:
        return running[-1]  # a script starts its main program last
    # If a start script or hyperkube hides the program, the container's name may still give it.
    if (name := str(container.get("name")).removesuffix("-container")) in _executables():
        return name
    # The image alone is not enough if there is a command: some containers use kube-proxy's only for its iptables.
    if readable and container.get("command"):
        return None
    image = re.sub(r"-(amd64|arm64|arm|ppc64le|s390x)$", "", image_name(str(container.get("image") or "")))
    return next((executable for executable in _executables() if f"-{image}".endswith(f"-{executable}")), None)


@cache
def _executables() -> list[str]:
    files = Path(__file__).parent.glob("[!_.]*.py")
    return sorted(file.stem.replace("_", "-") for file in files)
