"""Slurm as a cluster, whose jobs run under Apptainer."""
