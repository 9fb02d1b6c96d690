"""Each command's work. Only these combine stages, and they never print."""
