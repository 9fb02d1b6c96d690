"""Finds manifests by their REFs, and reads their evidence, channels and images. No channel is changed here."""
