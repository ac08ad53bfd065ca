"""A circuit fed one sample at a time."""
