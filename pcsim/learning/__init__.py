"""Learning in the circuit: plasticity while awake, replay and pruning in sleep."""
