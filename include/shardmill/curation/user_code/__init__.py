"""Runs the user's functions, scorers and transforms, in worker processes."""
