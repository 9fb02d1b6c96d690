"""From a locked cell to its image, written layer by layer, and to the Dockerfile that says the same."""
