"""Engines run a circuit. They know nothing of inference."""
