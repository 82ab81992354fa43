"""Reads and matches blocklists and evaluation sets."""
