"""From a model in continuous time to its steps between samples."""
