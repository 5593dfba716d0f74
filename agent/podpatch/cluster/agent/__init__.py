"""The agent's side of the cluster: its own Node, the Lease and Events."""
