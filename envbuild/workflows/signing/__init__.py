"""What --sign and --key add to a command."""
