"""Validates records against the schema, and shards against their expectations."""
