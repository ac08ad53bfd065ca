"""A thousand spiking neurons infer a hidden cause, and their sensory error neurons burst at a surprise.

From sample 14 to 16 the senses carry a pattern that no state of the model can produce.
"""

import numpy as np

import pcsim

SURPRISING = slice(14, 17)


def main():
    model = pcsim.load_model("convolution")
    data = pcsim.simulate(model, 20, seed=1)
    data["y"].values[SURPRISING] += 0.11 * np.outer([1, -1, 1], [1, -1, -1, 1])
    spiking = pcsim.infer(model, data, solver="spiking", neurons=1000, seed=0)
    exact = pcsim.infer(model, data, solver="reference")
    print(pcsim.compare(spiking, exact)[["gap", "sd_ratio"]].round(3))

    seconds = spiking.facts["sample_seconds"]
    samples = (spiking.spikes.query("population == 'y.error'")["time"] // seconds).astype(int)
    rates = np.bincount(samples) / (2 * sum(spiking.facts["pools"]["y.error"]) * seconds)
    usual, surprised = rates[1 : SURPRISING.start].mean(), rates[SURPRISING].mean()
    print(f"Sensory error neurons: {usual:.1f} Hz on explained input, {surprised:.1f} Hz on the surprise")

    axes = pcsim.plot.spikes(spiking, exact, "v")
    axes[1].axvspan(SURPRISING.start * seconds, SURPRISING.stop * seconds, color="black", alpha=0.07, lw=0)
    axes[1].text((SURPRISING.start + 0.1) * seconds, 0.98 * axes[1].get_ylim()[1], "surprise", va="top")
    axes[2].set_ylabel("Hidden cause v")
    axes[0].figure.savefig("spiking_raster.png", dpi=200)


if __name__ == "__main__":
    main()
