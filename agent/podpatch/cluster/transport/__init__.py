"""Talking to an API server: credentials, requests and watches. It knows nothing of podpatch's objects."""
