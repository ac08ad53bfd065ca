"""The `sampled` circuit, fed one sample at a time."""
