"""Rate circuits as leaky integrate-and-fire neurons, and a variant of `sampled` that suits them."""
