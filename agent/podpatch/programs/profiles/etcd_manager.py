"""kops's etcd-manager, which runs etcd. Its own flags are in no table, and so are not validated."""

from podpatch.programs.profiles import etcd

PROFILE = etcd.PROFILE
