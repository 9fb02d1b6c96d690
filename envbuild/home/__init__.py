"""Records: manifests, evidence, releases and second copies of images."""
