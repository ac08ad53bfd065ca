"""Learning in the window circuit. It is local to each unit, and runs no filter.

Over a stretch of time, a unit sums one statistic h for each thing that it learns:

    a weight        h = Σ e x              its own error, times the input to that synapse
    a noise level   h = Σ η² + Σ leak e²   the squares of its own noise

The slope of the log likelihood is h on data, less its mean on the model's dreams. The curvature is the covariance of
h, which a unit keeps over its own entries only. Data and dreams pass through the same circuit for the same steps, so
that the circuit's own errors cancel.
"""
