"""Prune a regression with 10 true and 10 spurious orthogonal regressors (Friston, Parr and Zeidman, §6.1)."""

import matplotlib.pyplot as plt
import numpy as np

from pcsim import bmr
from pcsim.plot.reduction import inclusion, model_probabilities, parameters

ROWS, NOISE_SD = 100, 1.0

rng = np.random.default_rng(0)
design = np.sqrt(ROWS) * np.linalg.qr(rng.normal(size=(ROWS, 20)))[0]
truth = np.append(rng.normal(size=10), np.zeros(10))
y = design @ truth + NOISE_SD * rng.normal(size=ROWS)

prior = bmr.Gaussian(np.zeros(20), 1)
cov = np.linalg.inv(design.T @ design / NOISE_SD**2 + np.eye(20))
posterior = bmr.Gaussian(cov @ design.T @ y / NOISE_SD**2, cov)
best = bmr.search(posterior, prior, doubtful=20)

print(best, best.models(5), sep="\n\n")
print(f"\nKept {best.kept[:10].sum()} of 10 true and {best.kept[10:].sum()} of 10 spurious regressors.")
print(f"True effects that were too small to detect: {truth[:10][~best.kept[:10]].round(2)}")
for name, estimate in (("full model", posterior), ("model average", best.average)):
    print(f"RMS error of the {name}: {np.sqrt(np.mean((estimate.mean - truth) ** 2)):.3f}")

figure, panels = plt.subplots(2, 2, figsize=(10, 6), layout="constrained")
parameters(posterior, truth, panels[0, 0]).set_title("Full model", loc="left")
parameters(best, truth, panels[0, 1]).set_title("Model average", loc="left")
inclusion(best, panels[1, 0]).set_title("Regressors", loc="left")
model_probabilities(best, ax=panels[1, 1]).set_title("The best of 2²⁰ models", loc="left")
figure.savefig("bmr_regression.png", dpi=150)
