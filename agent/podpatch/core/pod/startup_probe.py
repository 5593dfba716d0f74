"""How long a pod may take to start, by its own startup probes."""

from podpatch.manifest.pod import Manifest
from podpatch.patch.fields import get

# Some probes are written never to give up, and a pod that does not work must still be rolled back.
LONGEST_SECONDS = 1800


def startup_seconds(manifest: Manifest) -> float:
    """The time after which the kubelet would give up on its slowest container. 0 if none has a startup probe."""
    probes = (get(container, "startupProbe") for container in manifest.pod["spec"]["containers"])
    return min(max((_allowed(probe) for probe in probes if probe), default=0), LONGEST_SECONDS)


def _allowed(probe: object) -> int:
    def number(field: str, default: int) -> int:
        value = get(probe, field)
        return value if isinstance(value, int) and value > 0 else default

    return number("initialDelaySeconds", 0) + number("failureThreshold", 3) * number("periodSeconds", 10)
