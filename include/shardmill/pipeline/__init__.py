"""The stage graph, planning, the stage runner and garbage collection."""
