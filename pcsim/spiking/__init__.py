"""The spiking solver: setting ranges, running the neurons, and checking what they answer."""
