"""Many runs of one model, over settings, parameters and seeds."""
