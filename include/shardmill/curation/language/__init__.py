"""Language identification: the default model, and fastText models."""
