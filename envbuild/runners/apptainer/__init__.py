"""Apptainer as a runner, and the parts that the Slurm runner shares with it."""
