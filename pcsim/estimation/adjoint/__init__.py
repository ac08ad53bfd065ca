"""The score of a large linear model by the adjoint method: one pass forwards, and one back."""
