"""What `report` writes: a page for a browser, or Markdown."""
