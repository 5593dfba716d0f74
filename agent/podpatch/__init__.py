"""Declarative, verified patches for Kubernetes static pods. No Python name in this package is public."""

__version__ = "0.3.0"
