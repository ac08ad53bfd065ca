"""A circuit as plain data: named populations, their equations and their projections."""
