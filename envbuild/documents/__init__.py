"""Reads text and YAML as people type them, and says where they are wrong."""
