"""Maximising a score function, and pruning under it: what `fit` and a sleeping circuit share."""
