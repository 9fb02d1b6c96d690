"""Base image, OS packages and SDK: pins them, builds them, and describes their Python."""
