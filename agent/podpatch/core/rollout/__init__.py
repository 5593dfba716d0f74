"""One node among others: the canary, the spread, the startup taint, and what it reports."""
