"""The former name of control_plane.py."""

from podpatch.install.control_plane import refuse_etcd_and_api_server as refuse_unstageable

__all__ = ["refuse_unstageable"]
