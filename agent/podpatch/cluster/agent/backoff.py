"""Exponential backoff with jitter, so that nodes with the same failure don't retry together."""

import random

import structlog

from podpatch.cluster.transport.errors import ApiFailure, Conflict, Gone, NoCluster

FIRST_SECONDS = 1.0
LONGEST_SECONDS = 30.0
LONGEST_RETRY_AFTER = 300.0

log = structlog.get_logger()


class Backoff:
    """For one kind of request. It logs a failure once, not each time that it recurs."""

    def __init__(self, request: str) -> None:
        self._request = request
        self._step = FIRST_SECONDS
        self._logged = ""

    def reset(self) -> None:
        self._step, self._logged = FIRST_SECONDS, ""

    def seconds(self, error: Exception | None = None) -> float:
        # Conflicts and expired resource versions are routine, and connection.py logs an unreachable API server.
        if error and not isinstance(error, Conflict | Gone | NoCluster) and str(error) != self._logged:
            self._logged = str(error)
            unexpected = None if isinstance(error, ApiFailure) else error
            log.warning(
                "a request failed, and will be retried", request=self._request, error=str(error), exc_info=unexpected
            )
        step, self._step = self._step, min(2 * self._step, LONGEST_SECONDS)
        asked = min(error.retry_after, LONGEST_RETRY_AFTER) if isinstance(error, ApiFailure) else 0
        return asked + random.uniform(0.1, 1) * max(step, asked)
