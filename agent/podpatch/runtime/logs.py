"""Logs go to stderr: JSON lines with the `severity` that GKE's logging reads, or readable lines on a terminal."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger


def _severity(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    return {"severity": "ERROR" if method == "exception" else method.upper(), "message": event.pop("event"), **event}


def configure(level: int = logging.INFO) -> None:
    processors: list[Processor]
    if sys.stderr.isatty():
        # Values are shown as literals, so that a pod's log tail can't steer the terminal.
        console = structlog.dev.ConsoleRenderer(
            colors=not os.environ.get("NO_COLOR"),
            sort_keys=False,
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
        )
        processors = [structlog.processors.add_log_level, structlog.processors.TimeStamper("%H:%M:%S", False), console]
    else:
        stamp = structlog.processors.TimeStamper("iso", key="time")
        processors = [stamp, structlog.processors.format_exc_info, _severity, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *args: structlog.WriteLogger(sys.stderr),
    )
