"""Rearranges each split through the exchange."""
