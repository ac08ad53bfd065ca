"""Running a circuit on an engine, and recording it."""
