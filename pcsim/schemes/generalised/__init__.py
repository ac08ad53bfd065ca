"""Friston's circuits, dμ/dt = Dμ - K ∂F/∂μ on generalised observations: `continuous`, and `local` (K = I)."""
