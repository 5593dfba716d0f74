"""What can go wrong between podpatch and an API server, grouped by what a caller does next."""

from collections.abc import Sequence

from podpatch.errors import Refusal
from podpatch.names import NAME


class ApiFailure(Refusal):
    """A request that did not succeed. `status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, cause: str, fix: str = "", *, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(cause, fix)
        self.status = status
        self.retry_after = retry_after


class NoCluster(ApiFailure):
    """No answer: refused, timed out, dropped, or with a certificate that is not trusted."""


class Interrupted(NoCluster):
    """The connection was reset, or closed before the answer was complete."""


class ConnectionRefused(NoCluster):
    """Nothing listens there, so nothing was sent."""


class Busy(ApiFailure):
    """429 or 5xx: the same request may work later."""


class NoRights(ApiFailure):
    """401, 403, or no credentials to send."""


class NotFound(ApiFailure):
    """404."""


class Conflict(ApiFailure):
    """409: the object has changed, or exists already."""


class Gone(ApiFailure):
    """410: the resource version is too old, so read the object again."""


class NotInstalled(Refusal):
    def __init__(self, cluster: str, leftovers: Sequence[str] = ()) -> None:
        cause = f"podpatch is not installed in {cluster}: there is no DaemonSet {NAME}/{NAME}"
        fix = "Install it with: podpatch daemonset -p PATCHES --image IMAGE | kubectl apply -f -"
        if leftovers:
            cause += f". An earlier install has left {'; '.join(leftovers)}"
            fix = "To revert the nodes and remove all that: podpatch uninstall --image IMAGE"
        super().__init__(cause, fix)
