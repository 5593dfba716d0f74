"""The reasons to hold a restart back. gate.py lists them in order."""
