"""Errors, locations, units, hashing, concurrency and progress reporting."""
