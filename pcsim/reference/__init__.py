"""The exact, or Laplace, posterior and evidence. It knows nothing of circuits."""
