"""Document processors: steps, scorers and token counts."""
