"""Draws a mixture's documents and their ids from other releases."""
