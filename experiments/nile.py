"""A circuit follows the Nile's level, and its error units flag the years that it did not expect.

Usage: nile.py [CSV with columns year and volume]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import pcsim

model = pcsim.load_model("nile")
if len(sys.argv) > 1:
    data = pcsim.read_data(sys.argv[1], model)
else:
    print("No file was given, so the data are simulated.")
    data = pcsim.simulate(model.updated({"level.start": 1100, "level.start_sd": 0}), np.arange(1871, 1971), seed=0)

smoothed = pcsim.infer(model, data, solver="reference", lookahead="all")
filtered = pcsim.infer(model, data, solver="reference")
circuit = pcsim.infer(model, data)

years, level = data["time"].values, smoothed.mean["level"].values.ravel()
gap = pcsim.compare(circuit, filtered).loc["level", "largest_gap"]
print(f"Log evidence: {smoothed.log_evidence:.4f} nats")
print(f"Smoothed level: {level[0]:.3f} in {years[0]:.0f}, {level[-1]:.3f} in {years[-1]:.0f}")
print(f"The circuit's last level: {circuit.mean['level'][-1].item():.3f}")
print(f"Its largest gap to the exact filter: {gap:.1e} s.d.")

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 5), height_ratios=(2, 1), layout="constrained")
pcsim.plot.estimates(circuit, "volume", filtered, ax=top).set(xlabel="", ylabel="Volume (10⁸ m³)")
top.plot(years, level, "--", color="#D55E00", label="reference, with hindsight")
top.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize="small")
peaks = (
    circuit.errors["volume"].squeeze().to_pandas().groupby(circuit.errors["time"].values).agg(lambda e: max(e, key=abs))
)
bottom.bar(years[1:], peaks.iloc[1:], color="#0072B2")  # nothing was expected of the first year
bottom.set(xlabel="Year", ylabel="Peak error (s.d.)")
for ax in (top, bottom):
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig("nile.png", dpi=200)
