"""Reads a manifest as the kubelet does, validates the pod, and edits it without reformatting the file. No I/O."""
