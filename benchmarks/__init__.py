"""Measurements on private engines. Run scripts/setup-tests first, then `python -m benchmarks.NAME [PART]` as root."""
