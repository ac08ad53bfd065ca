"""Learning from a stream in one pass, beside batch EM on all the symbols so far."""

import matplotlib.pyplot as plt
import numpy as np

from pcsim import discrete
from pcsim.plot.discrete import hmm_matrix
from pcsim.plot.style import BLUE, GREY, VERMILION

truth = discrete.HMM(
    "stationary",
    [[0.9, 0.08, 0.02], [0.03, 0.8, 0.17], [0.2, 0.05, 0.75]],
    [[0.7, 0.1, 0.1, 0.1], [0.1, 0.6, 0.25, 0.05], [0.05, 0.1, 0.15, 0.7]],
)
start = discrete.HMM(*((true + noise) / 2 for true, noise in zip(truth.parts, discrete.HMM.random(3, 4).parts)))
symbols, new = truth.sample(20_000, seed=1).symbols, truth.sample(100_000, seed=2).symbols
floor = truth.surprise(new).mean()

ends = np.geomspace(300, len(symbols), 12).round().astype(int)
budgets = {"online": {}, "online, 80 + 50 updates": {"belief_updates": 80, "parameter_updates": 50}}
models = {"batch EM": [discrete.fit(start, symbols[:end]).hmm for end in ends]}
for name, budget in budgets.items():
    estimate, models[name] = start, []
    for piece in np.split(symbols, ends[:-1]):
        estimate = discrete.learn_online(estimate, piece, **budget)
        models[name].append(estimate.hmm)

figure, panels = plt.subplot_mosaic("AAA;BCD", figsize=(8, 6), layout="constrained", height_ratios=[3, 2])
print(f"Loss against the true model, in nats a new symbol\nstart: {start.surprise(new).mean() - floor:.5f}")
for (name, history), colour, line in zip(models.items(), (GREY, BLUE, VERMILION), ("o-", "-", "--")):
    losses = [hmm.surprise(new).mean() - floor for hmm in history]
    panels["A"].loglog(ends, losses, line, color=colour, label=name)
    print(f"{name}: {losses[-1]:.5f}")
panels["A"].set(xlabel="Symbols seen", ylabel="Loss on new data (nats per symbol)")
panels["A"].legend(frameon=False)
panels["A"].spines[["top", "right"]].set_visible(False)
for letter, title, hmm in zip(
    "BCD", ("Starting transitions", "After one pass", "Truth"), (start, models["online"][-1], truth)
):
    hmm_matrix(hmm, ax=panels[letter]).set_title(title)
figure.savefig("hmm_stream.png", dpi=200)
