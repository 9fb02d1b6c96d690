"""Finds manifests by their REFs, with their evidence and their channels."""
