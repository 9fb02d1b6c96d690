"""The steps of `import`."""
