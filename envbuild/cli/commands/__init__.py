"""The arguments and flags of each command. A module has the commands of one group in `--help`."""
