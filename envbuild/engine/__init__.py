"""The clients of Docker and Podman: what each engine is, and which images it has."""
