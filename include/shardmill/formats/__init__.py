"""Readers and writers of shard formats and token file formats."""
