"""The steps of `lock` and `render`."""
