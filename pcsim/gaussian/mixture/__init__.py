"""The Gaussian-sum filter, for nonlinear models.

A belief is a weighted sum of Gaussian components. Each meets an equation as the line that fits best over its own
spread (`regression`). Where the equation bends away from that line, the component is split into narrower pieces
(`splitting`). The pieces follow the flow (`sweep`), are weighed and corrected by the sample (`hold`), and are merged
again (`components`). `filtering` runs these from sample to sample, and checks its own predictions.
"""
