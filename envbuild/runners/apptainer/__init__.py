"""Apptainer as a runner, and the parts of it that Slurm's jobs use too."""
