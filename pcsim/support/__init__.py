"""Plumbing that every layer shares. It knows nothing of models or circuits."""
