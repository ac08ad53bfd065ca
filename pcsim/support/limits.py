"""Sizes past which pcsim refuses at once, instead of running out of time or memory."""

EQUATION_CHARACTERS = 1_000_000
NESTING = 100  # brackets, calls and powers inside one another
CHANNELS = 200_000  # of all a model's variables together
DENSE_CHANNELS = 10_000  # the same, for the methods that keep a matrix over channels
ARRAY_ENTRIES = 4_000_000  # of one parameter or intermediate value; of a sparse one, its non-zeros
TERMS = 4_000_000  # products in the equations once written out as scalars
LATENTS = 12_000  # states, and the states that realise smooth noise
GENERALISED_UNITS = 2000  # prediction units of a continuous or local circuit
CARRIED_VALUES = 50_000_000  # look-ahead x reported channels x (latents + outputs)
SAMPLES = 100_000_000  # simulated or forecast; and a circuit's presentations, those that bridge gaps included
SWEEP_STEPS = 1_000_000  # a circuit's integration steps between two samples
INTEGRATION_STEPS = 4_000_000  # between two samples, in `simulate`, the reference and `fit`
SWITCHES = 1_000_000  # between two samples: a flow's jumps and corners in time, and its waves' quarter periods
RECORDING_BYTES = 2_000_000_000
TABLE_BYTES = 2_000_000_000  # of a CSV or TSV file
SWEEP_RUNS = 100_000
STREAM_GAP = 1_000_000  # usual intervals between two samples of a stream
STORED_SAMPLES = 50_000  # of earlier days, kept for sleep beside the latest day
DELAYED_STEPS = 20_000_000  # integration steps in a trial that has a delay
ROW_CELLS = 500_000_000  # values held by a window circuit and its twins
NEURONS = 2_000_000
NEURON_SAMPLES = 20_000_000  # neurons times samples; each pair fires about four spikes
