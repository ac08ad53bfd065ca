"""Which brain regions fluctuate together at rest? Sleep prunes the lateral links between their error units.

Give the path of a CSV file with a column per region, such as nitime's fmri_timeseries.csv. Without one, it
runs on simulated regions.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pcsim
from pcsim import plot

model = pcsim.load_model("regions")
truth = None
if len(sys.argv) > 1:
    # nitime's file has three nuisance signals, and an outlier for its first row.
    y = pd.read_csv(sys.argv[1]).drop(columns=["WM", "Vent", "Brain"], errors="ignore").to_numpy()[1:]
else:
    print("No file was given, so these are ten simulated regions, linked in a ring.")
    truth = 0.4 * (np.roll(np.eye(10), 1, 0) + np.roll(np.eye(10), -1, 0))
    y = pcsim.simulate(model, 250, parameters={"x.lateral": truth})["y"].values
split, regions = 2 * len(y) // 3, y.shape[1]
y = (y - y[:split].mean(0)) / y[:split].std(0)
model = model.updated({"x.size": regions, "y.columns": list(range(regions)), "log_rate.shape": regions})

dense = pcsim.sleep(pcsim.wake(model, {"y": y[:split]}), prune=False)
slept = pcsim.sleep(dense)
audit = pcsim.audit(slept, {"y": y}, observe=split)
print(f"Learnt from {split} scans of {regions} regions, and tested on the next {len(y) - split}.")
print("Links: {} before pruning, {} after.".format(*audit.candidates))
print("Synapses: {:,} before, {:,} after; of these {:,} and {:,} are gains.".format(*audit.synapses, *audit.gains))
print("Held-out log probability: {:.2f} before, {:.2f} after (nats a scan).".format(*audit.held_out))
print(f"Smoothness: {slept.smoothness['x']:.2f} scans. {slept.whiteness}")
if truth is not None:
    print(f"Wrong links: {(slept.kept['x.lateral'] != (truth != 0)).sum() // 2}")

figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
limit = np.abs([dense.mean["x.lateral"], slept.mean["x.lateral"]]).max()
for ax, learnt, title in zip(panels, (dense, slept), ("Lateral links before pruning", "After")):
    plot.weight_matrix(learnt, "x.lateral", limit, ax).set(title=title, xlabel="Region", ylabel="Region")
plot.network(slept, "x.lateral", limit, panels[2]).set_title("The links that were kept")
figure.savefig("resting_fmri.png", dpi=150)
