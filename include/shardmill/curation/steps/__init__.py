"""One module per step type, named after it."""
