"""A real Kubernetes cluster with two nodes."""
