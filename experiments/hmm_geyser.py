"""Old Faithful never erupts briefly twice running, and sleep finds that out.

Usage: python hmm_geyser.py [geyser.csv], where the table is R's MASS::geyser.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from pcsim import discrete
from pcsim.plot.discrete import hmm_matrix, state_probability

model = discrete.load_hmm("geyser")
if len(sys.argv) > 1:
    data, source = sys.argv[1], "Old Faithful"
else:
    print("No table was given, so these eruptions are simulated from the model that fits the real ones.")
    fitted = discrete.HMM("stationary", [[0, 1], [0.8272, 0.1728]], [[0.7754, 0.2246], [0, 1]])
    data, source = pd.DataFrame({"duration": 2 + 2 * fitted.sample(299).symbols}), "Simulated"

awake, slept = discrete.learn(model, data), discrete.learn(model, data, sleep=True)
print(slept.methods.round(3).to_string(), slept.decisions.round(3).to_string(index=False), sep="\n\n")

figure, panels = plt.subplot_mosaic("AAAA;BCDE", figsize=(9, 4.8), layout="constrained")
symbols, hmm = slept.symbols[:80], slept.model.hmm
state_probability({"smoothing": hmm.smooth(symbols), "filtering": hmm.filter(symbols)}, 0, panels["A"])
short = np.flatnonzero(symbols == "short")
panels["A"].plot(short, np.full(len(short), 1.08), "kv", markersize=4)
panels["A"].set(xlabel="Eruption (▼ short)", ylabel=f"Probability of state {hmm.states[0]}", ylim=(-0.03, 1.14))
panels["A"].set_title(source, loc="left")
panels["A"].spines[["top", "right"]].set_visible(False)
for letters, title, learnt in ("BC", "Awake", awake), ("DE", "After sleep", slept):
    hmm = learnt.model.hmm
    print(f"{title}: P(short after short) = {hmm.predict(['short'])[0] @ hmm.emission[:, 0]:.4f}")
    for letter, part in zip(letters, ("transition", "emission")):
        hmm_matrix(hmm, part, panels[letter]).set_title(title)
figure.savefig("hmm_geyser.png", dpi=200)
