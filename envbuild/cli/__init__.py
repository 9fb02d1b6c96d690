"""Arguments and printing. Workflows are imported inside commands, to keep start-up short."""
