"""Map-style training datasets over a release."""
