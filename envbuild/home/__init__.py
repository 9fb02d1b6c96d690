"""The home, envbuild's folder of state: a store of files, and a database of records."""
