"""Turns a matrix file into cells, each with its verdict and its complete settings."""
