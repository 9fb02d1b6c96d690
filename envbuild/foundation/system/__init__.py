"""Locks OS packages. Each package manager has a module and a shell script, and the other modules serve them all."""
