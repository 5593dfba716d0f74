"""`podpatch doctor`: finds out what runs kube-proxy on a cluster or a node, and how to change it. It only reads."""
