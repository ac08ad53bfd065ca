"""Precision as attention, or as a drug: scaling it moves the percept as the exact posterior says it should.

A talker is seen on the right and heard on the left, and expected straight ahead.
"""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim import lab
from pcsim.plot.style import BLUE, GREEN, GREY, VERMILION

MODEL = pcsim.load_model("ventriloquist")
SEEN, HEARD = 12.0, -4.0  # degrees
LEVELS = {"sight": BLUE, "sound": VERMILION, "place": GREEN}
SPELLS = {"sight": (20, 35), "sound": (50, 65), "place": (80, 95)}


def conflict(samples):
    return {"time": np.arange(samples), "sight": np.full(samples, SEEN), "sound": np.full(samples, HEARD)}


def percept(variables, factor, **solver):
    """Where the talker finally seems to be, with the precisions of these variables scaled."""
    scalings = [lab.scale_precision(variable, factor) for variable in variables]
    return pcsim.infer(MODEL, conflict(40), interventions=scalings, **solver).mean["place"][-1].item()


def wandering_attention(**solver):
    """One run, in which each precision in turn is 16 times as high for a while."""
    spells = [lab.scale_precision(name, 16, start=start, stop=stop) for name, (start, stop) in SPELLS.items()]
    return pcsim.infer(MODEL, conflict(110), interventions=spells, **solver)


def main():
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained", sharey=True)
    factors = 4.0 ** np.arange(-3, 4)
    print("Percept (degrees) at precision factors", *(f"{factor:g}" for factor in factors))
    curves = {name: ([name], colour) for name, colour in LEVELS.items()} | {"all (control)": (LEVELS, GREY)}
    for name, (variables, colour) in curves.items():
        circuit = np.array([percept(variables, factor) for factor in factors])
        exact = np.array([percept(variables, factor, solver="reference") for factor in factors])
        print(f"  {name:14}", *(f"{p:6.2f}" for p in circuit), f"  off by {abs(circuit - exact).max():.0e}")
        left.semilogx(factors, exact, color=colour, label=name)
        left.plot(factors, circuit, "o", color=colour)
    left.set(xlabel="Factor on the precision", ylabel="Perceived place (degrees)")
    left.set_title("Circuit (dots) and exact posterior (lines)")
    left.legend(frameon=False, ncols=2, loc="upper left", bbox_to_anchor=(0, 0.85))

    circuit, exact = wandering_attention(), wandering_attention(solver="reference")
    gap = pcsim.compare(circuit, exact).loc["place", "largest_gap"]
    print(f"With precisions that change during the run, the circuit is {gap:.0e} s.d. from the reference.")
    pcsim.plot.estimates(circuit, "place", exact, ax=right)
    for name, (start, stop) in SPELLS.items():
        right.axvspan(start - 1, stop - 1, color=LEVELS[name], alpha=0.12, linewidth=0)
        right.text((start + stop) / 2 - 1, 12.6, f"{name}\n×16", ha="center", color=LEVELS[name])
    right.set(xlabel="Time (samples)", ylabel="", ylim=(-6.5, 15))
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
        for name, place in (("seen", SEEN), ("heard", HEARD)):
            ax.axhline(place, color=GREY, linewidth=0.6, linestyle=":")
            ax.text(0.01, place + 0.2, name, color=GREY, transform=ax.get_yaxis_transform())
    figure.savefig("attention.png", dpi=200)


if __name__ == "__main__":
    main()
