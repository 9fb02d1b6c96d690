"""From a lock to Dockerfiles and their build context."""
