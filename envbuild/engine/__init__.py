"""The only code that talks to Docker and Podman about their images."""
