"""Finding exact duplicates and near-duplicates. docs/dedup.md describes the method."""
