"""Text for people, which the command line and the report share."""
