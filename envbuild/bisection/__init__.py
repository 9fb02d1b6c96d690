"""Finds which changes between two environments turn the good one into a failure."""
