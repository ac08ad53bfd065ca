"""From a model to a circuit: named populations, their equations and their projections."""
