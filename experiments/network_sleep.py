"""A circuit learns an eight-node chain, then prunes itself in sleep (Friston, Parr and Zeidman, §6.3)."""

import matplotlib.pyplot as plt
import numpy as np

import pcsim
from pcsim import bmr, plot

forward, backward, decay = np.eye(8, k=-1), np.eye(8, k=1), np.eye(8)
truth = 0.5 * forward - backward - 0.25 * decay
model = pcsim.load_model("network")
data, unseen = (pcsim.simulate(model, 2048, parameters={"A": truth}, seed=seed) for seed in (0, 1))

awake = pcsim.wake(model, data, scheme="window")
dense = pcsim.sleep(awake, prune=False)
wirings = {
    "every synapse": np.ones((8, 8)),
    "a chain both ways": decay + forward + backward,
    "a chain forwards": decay + forward,
}
priors = {name: dense.prior.without(wiring.ravel() == 0) for name, wiring in wirings.items()}
hypotheses = bmr.compare(dense.posterior, dense.prior, priors)
print(hypotheses, end="\n\n")

slept = pcsim.sleep(dense)
print(pcsim.audit(slept, unseen).table(25), end="\n\n")
kept, true = slept.kept["A"], truth != 0
print(f"The search: {(kept & ~true).sum()} false, {(true & ~kept).sum()} missed, of 56 candidates.")
for name, learnt in (("awake", awake), ("replayed", dense), ("pruned", slept)):
    print(f"RMS error of the weights, {name}: {np.sqrt(np.mean((learnt.mean['A'] - truth) ** 2)):.4f}")

figure = plt.figure(figsize=(12, 13), layout="constrained")
top, middle, bottom = figure.subfigures(3, height_ratios=[1, 1, 1.7])
panels = top.subplot_mosaic("ab", width_ratios=[2, 1]) | middle.subplot_mosaic("cde")
plot.weight_history(awake, "A", truth, panels["a"]).set(xlabel="Time (bins)", ylabel="Weight (per bin)")
plot.model_probabilities(hypotheses, ax=panels["b"])
plot.network(awake, limit=1, ax=panels["c"])
plot.network(slept, limit=1, ax=panels["d"])
plot.synapse_evidence(slept, panels["e"]).legend(frameon=False)
titles = ("Waking", "Three hypotheses", "Before sleep", "After sleep", "The search")
for key, title in zip("abcde", titles):
    panels[key].set_title(title, loc="left")
for ax, learnt, when in zip(bottom.subplots(2), (awake, slept), ("before", "after")):
    run = pcsim.infer(learnt.model, unseen.isel(time=slice(16)), scheme="window", lags=6, nodes=2, steps=200)
    plot.circuit(run, ax).set_title(f"The whole circuit {when} sleep: {run.facts['synapses']:,} synapses", loc="left")
figure.savefig("network_sleep.png", dpi=150)
