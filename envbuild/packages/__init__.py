"""Resolves what a cell asks for to exact files, and keeps those files in the store."""
