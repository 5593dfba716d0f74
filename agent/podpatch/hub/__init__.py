"""`podpatch hub`: a web page that lists the nodes, and proxies /NODE/... to a DaemonSet's pod on that node."""
