"""Where images are held, and the one way to copy between them."""
