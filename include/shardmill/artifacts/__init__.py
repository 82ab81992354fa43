"""The store layout, the artifact cache, its record types, and the Stage declaration."""
