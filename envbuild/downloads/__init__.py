"""Sources, their credentials, and fetching into the store."""
