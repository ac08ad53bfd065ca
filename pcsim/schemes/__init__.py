"""The ways to turn a model into a circuit, one to a folder."""
