"""One module per stage. pipeline/graph.py declares their order."""
