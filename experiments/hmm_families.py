"""The variational families beside exact inference: their beliefs, and their gaps to the evidence."""

import matplotlib.pyplot as plt
import numpy as np

from pcsim import discrete
from pcsim.plot.discrete import family_gaps, state_probability
from pcsim.plot.style import GREEN, VERMILION


def coin(stay: float) -> discrete.HMM:
    return discrete.HMM([0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]], [[0.75, 0.25], [0.25, 0.75]])


hmm = coin(0.92)
symbols = hmm.sample(150, seed=1).symbols
table = discrete.compare_families(hmm, symbols)
print(table.to_string(float_format="{:.4g}".format))

figure, panels = plt.subplot_mosaic("AA;BC", figsize=(8, 5.4), layout="constrained")
beliefs = {family: discrete.infer(hmm, symbols, family).marginals for family in ("reversed", "factorised", "pairwise")}
state_probability({"exact smoothing": hmm.smooth(symbols)} | beliefs, 1, panels["A"])
family_gaps(table, panels["B"])

stays = np.linspace(0.5, 0.99, 25)
gaps = np.array(
    [discrete.compare_families(model, model.sample(2000).symbols).gap_per_symbol for model in map(coin, stays)]
)
panels["C"].plot(stays, gaps[:, 0], color=GREEN, label="factorised")
panels["C"].plot(stays, gaps[:, 1:].max(axis=1), color=VERMILION, label="the other three")
panels["C"].set(xlabel="Probability of staying in a state", ylabel="Gap (nats per symbol)")
panels["C"].legend(frameon=False, loc=(0.38, 0.08))
print(f"Largest factorised gap: {gaps[:, 0].max():.3f} nats a symbol, at {stays[gaps[:, 0].argmax()]:.2f}.")
for letter, panel in panels.items():
    panel.set_title(letter, loc="left", weight="bold")
    panel.spines[["top", "right"]].set_visible(False)
figure.savefig("hmm_families.png", dpi=200)
