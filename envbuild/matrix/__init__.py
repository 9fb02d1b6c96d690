"""From a matrix file to cells, verdicts and each cell's complete settings."""
