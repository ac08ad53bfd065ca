"""Recordings, from files and objects to the arrays that solvers take."""
