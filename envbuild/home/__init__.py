"""Records: manifests, evidence, releases and backups of images."""
