"""Three circuits recover a hidden bump from four noisy channels (Friston's linear convolution model)."""

import matplotlib.pyplot as plt
import numpy as np

import pcsim

model = pcsim.load_model("convolution")
time = np.arange(32.0)

# The world's cause is a bump, where the circuits' model expects only smooth noise.
world = model.updated({"equations": model.table.equations.replace("v = 0", "v = exp(-(t - 12)^2 / 4)"), "v.noise": 0})
data = pcsim.simulate(world, time, seed=0)

exact = pcsim.infer(model, data, solver="reference", lookahead=3)
circuits = [pcsim.infer(model, data, scheme=scheme, lookahead=3) for scheme in ("sampled", "continuous", "local")]
for circuit in circuits:
    scores = pcsim.compare(circuit, exact, data).loc[["x", "v"], ["gap", "error", "reference_error", "coverage"]]
    print(f"{circuit.name}\n{scores.to_string(float_format='{:.3f}'.format)}\n")

figure, axes = plt.subplots(2, 2, figsize=(11, 6), layout="constrained")
for ax, variable in zip(axes.flat, ("v", "x", "y")):
    pcsim.plot.estimates(circuits, variable, exact, data, ax=ax).set_xlabel("Time (bins)")
    ax.spines[["top", "right"]].set_visible(False)
pcsim.plot.errors(circuits[0], "y", samples=slice(8, 16), ax=axes[1, 1])
axes[1, 1].set_title("Sensory error units of the sampled circuit, bins 8 to 15", fontsize="medium")
axes[1, 1].spines[["top", "right"]].set_visible(False)
figure.savefig("convolution.png", dpi=200)
