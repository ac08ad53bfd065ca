"""End-stopping as prediction error, lost when feedback is cut (Rao and Ballard, 1999).

The level above expects lines to be long. It predicts a long bar, so the error unit at the bar's centre falls
silent; it cannot predict a short one. This is the `local` scheme, in which levels meet only through the
model's own links. The weights are given, not learnt from images.
"""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim import lab
from pcsim.plot.style import BLUE, GREY, VERMILION

MODEL = pcsim.load_model("end_stopping")
NO_FEEDBACK = lab.cut(source="contour.prediction", target="segments.error")
LENGTHS = np.arange(1, 16, 2)  # pixels; a detector's receptive field is 3 long


def responses(interventions=()):
    """The central detector's error unit, over (bar, latency)."""
    bars = np.abs(np.arange(15) - 7) < LENGTHS[:, None] / 2
    seen = pcsim.infer(MODEL, {"image": bars.astype(float)}, scheme="local", interventions=interventions)
    return lab.epochs(seen, "segments.error", range(len(bars)), (0, 200), signal="units").sel(unit=2)


def end_stopping(settled):
    """By what share the longest bar's response falls short of the best one's."""
    return float(1 - settled[-1] / settled.max())


def main():
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
    print("Settled error (s.d.) at bar lengths", *LENGTHS)
    for name, lesions, colour in (("intact", (), BLUE), ("feedback cut", NO_FEEDBACK, VERMILION)):
        waves = responses(lesions)
        settled = waves.values[:, -1]
        print(f"  {name:13}", *(f"{e:5.2f}" for e in settled), f"  end-stopping {end_stopping(settled):.0%}")
        left.plot(LENGTHS, settled, "o-", color=colour, label=name)
        for bar, dashes in ((1, "--"), (-1, "-")):
            right.plot(
                waves["latency"],
                waves[bar],
                dashes,
                color=colour,
                linewidth=3 if bar == 1 else 1.5,
                label=f"{name}, length {LENGTHS[bar]}",
            )
    left.axvline(3, color=GREY, linewidth=0.6, linestyle=":")
    left.text(3.2, 0.05, "receptive field", color=GREY)
    left.set(xlabel="Bar length (pixels)", ylabel="Central error unit (s.d.)", xticks=LENGTHS)
    right.set(xlabel="Latency (ms of neural time)")
    for ax in (left, right):
        ax.legend(frameon=False, loc="center right")
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("end_stopping.png", dpi=200)


if __name__ == "__main__":
    main()
