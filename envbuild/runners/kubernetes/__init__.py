"""Kubernetes: checks as Jobs, what is running, and pointing workloads at a release."""
