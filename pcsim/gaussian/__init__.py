"""Gaussian filtering and smoothing, in square-root form."""
