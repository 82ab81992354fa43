"""A published release: its manifest, reader, verification, dataset card and report."""
