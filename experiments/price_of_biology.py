"""The price of biology: accuracy from the exact posterior down through each circuit, at equal look-ahead.

`sampled` takes samples as they are, and its gains come from outside the network. `continuous` hears a signal
with its derivatives. `local` gives up the gains too, so that errors return only along the model's own links.
The spiking circuits are `sampled` in integrate-and-fire neurons, so they pay for spikes and not for locality.
"""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim.plot.style import BLUE, GREY, VERMILION

MODEL = pcsim.load_model("convolution")
CIRCUITS = {scheme: {"scheme": scheme} for scheme in ("sampled", "continuous", "local")} | {
    f"{neurons} neurons": {"solver": "spiking", "neurons": neurons} for neurons in (1000, 300, 100)
}


def prices(model, data, circuits=CIRCUITS, lookahead=3):
    """By circuit, the table of `pcsim.compare`, with the RMS error over the exact posterior's as "price"."""
    exact = pcsim.infer(model, data, solver="reference", lookahead=lookahead)
    tables = {
        name: pcsim.compare(pcsim.infer(model, data, lookahead=lookahead, record=False, **solver), exact, data)
        for name, solver in circuits.items()
    }
    return {name: table.assign(price=table["error"] / table["reference_error"]) for name, table in tables.items()}


def main():
    tables = prices(MODEL, pcsim.simulate(MODEL, np.arange(200), seed=0))
    measures = {
        "price": ("RMS error / exact posterior's", 1),
        "gap": ("Distance from the exact mean (s.d.)", 0),
        "coverage": ("Truth within 90% intervals", 0.9),
    }
    print(f"{'States, cause':14}", *(f"{measure:>12}" for measure in measures))
    for name, table in tables.items():
        print(f"{name:14}", *(f"{table[key]['x']:6.2f}{table[key]['v']:6.2f}" for key in measures))

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained", sharey=True)
    for ax, (measure, (label, ideal)) in zip(axes, measures.items()):
        for variable, name, style, colour in (("x", "states", "o", BLUE), ("v", "cause", "s", VERMILION)):
            values = [table[measure][variable] for table in tables.values()]
            ax.plot(values, list(tables), style, color=colour, fillstyle="none", label=name)
        ax.axvline(ideal, color=GREY, linewidth=0.8, zorder=0, label="ideal")
        ax.set_xlabel(label)
        ax.grid(axis="y", linewidth=0.3)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    axes[2].set_xlim(0.8, 1)
    figure.legend(*axes[0].get_legend_handles_labels(), frameon=False, ncols=3, loc="outside upper right")
    figure.savefig("price_of_biology.png", dpi=200)


if __name__ == "__main__":
    main()
