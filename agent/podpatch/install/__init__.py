"""The Kubernetes objects that install the agent, and how patches are stored in its DaemonSet."""
