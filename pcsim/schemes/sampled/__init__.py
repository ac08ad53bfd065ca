"""The default rate circuit: it sweeps its predictions to each sample, then holds the sample and settles."""
