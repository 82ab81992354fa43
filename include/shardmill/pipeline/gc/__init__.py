"""Verifying a store's releases, and removing the artifacts that no run needs."""
