"""Talks to an API server: credentials, connections, requests and partial objects. It makes no decisions."""
