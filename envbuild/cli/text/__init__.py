"""Each result as text for a person."""
