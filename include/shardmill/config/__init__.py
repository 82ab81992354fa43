"""The corpus file and the environment variables."""
