"""Parses a container's command: its shell script if it has one, its words, and which of them are flags."""
