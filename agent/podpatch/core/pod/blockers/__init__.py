"""One module for each reason to hold a restart back. See gate.py."""
