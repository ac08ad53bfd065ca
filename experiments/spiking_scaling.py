"""How a spiking circuit's error falls with neurons and with spikes, on Friston's convolution model.

The error is the distance from the rate circuit that was converted, so it is due to the spikes alone.
"""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim.plot.style import BLUE, VERMILION

SIZES = (250, 500, 1000, 2000, 4000)
SAMPLES, SETTLED = 32, 10


def measure(model, data, neurons):
    spiking = pcsim.infer(model, data, solver="spiking", neurons=neurons, seed=0, record=False)
    own, rate = (np.hstack([each.mean["x"], each.mean["v"]])[SETTLED:] for each in (spiking, spiking.rate))
    percent = 100 * np.mean(np.linalg.norm(own - rate, axis=0) / np.linalg.norm(rate, axis=0))
    seconds = SAMPLES * spiking.facts["sample_seconds"]
    return {"neurons": neurons, "spikes": len(spiking.spikes), "percent": percent, "seconds": seconds}


def report(curves, seconds, path):
    """Print and draw each named curve: what `measure` gives at each of SIZES, in `seconds` of neural time."""
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained", sharey=True)
    for (name, rows), colour, marker in zip(curves.items(), (BLUE, VERMILION), "os"):
        for row in rows:
            print(f"{name}: {row['neurons']:5,} neurons, {row['spikes']:8,.0f} spikes, {row['percent']:.2f}%")
        errors = [row["percent"] for row in rows]
        axes[0].loglog(SIZES, errors, color=colour, marker=marker, label=name)
        axes[1].loglog([row["spikes"] / 1000 for row in rows], errors, color=colour, marker=marker)
    axes[0].set(xlabel="Neurons", ylabel="Error (% of signal RMS)")
    axes[1].set(xlabel=f"Spikes in {seconds:g} s (thousands)")
    axes[0].legend(frameon=False)
    for axis in (axes[0].yaxis, axes[1].xaxis):
        axis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axes[0].set_xticks(SIZES, [f"{size:,}" for size in SIZES])
    for ax in axes:
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=200)


def main():
    model = pcsim.load_model("convolution")
    data = pcsim.simulate(model, SAMPLES, seed=0)
    rows = [measure(model, data, neurons) for neurons in SIZES]
    report({"pcsim": rows}, rows[0]["seconds"], "spiking_scaling.png")


if __name__ == "__main__":
    main()
