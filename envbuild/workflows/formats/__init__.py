"""Files for other tools: an SBOM, a Pod, a job script, JUnit XML."""
