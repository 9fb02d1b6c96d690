"""Kubernetes as a cluster: runs checks as Jobs, lists running pods, and rolls a release out to workloads."""
