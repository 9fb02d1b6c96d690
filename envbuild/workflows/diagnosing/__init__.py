"""The findings of `doctor`, with a module for each subject."""
