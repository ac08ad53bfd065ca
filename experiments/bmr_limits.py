"""Where reduction stops being exact: nonlinear models, and parent models that are wrong."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares
from scipy.special import logsumexp

from pcsim import bmr
from pcsim.plot.style import BLUE, GREEN, VERMILION

SEEDS, NOISE_SD = 40, 0.3
GRID = np.linspace(-4, 4, 161)


def nonlinear_scores(seed, saturation):
    """Log Bayes factors for θ₂ = 0 in y = tanh(κ Xθ)/κ + noise: reduced, refitted, and by quadrature."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(20, 2))

    def predict(theta):
        return np.tanh(saturation * theta @ design.T[: theta.shape[-1]]) / saturation

    y = predict(np.array([1, 0.2])) + NOISE_SD * rng.normal(size=20)

    def residuals(theta):
        return np.concatenate([(y - predict(theta)) / NOISE_SD, theta], axis=-1)

    def laplace(size):
        mode = least_squares(residuals, np.zeros(size), method="lm")
        precision = mode.jac.T @ mode.jac
        return bmr.Gaussian(mode.x, np.linalg.inv(precision)), -mode.cost - np.linalg.slogdet(precision)[1] / 2

    def quadrature(size):
        energy = np.square(residuals(np.stack(np.meshgrid(*[GRID] * size), axis=-1))).sum(-1) / 2
        return logsumexp(-energy) + size * np.log((GRID[1] - GRID[0]) / np.sqrt(2 * np.pi))

    posterior, full = laplace(2)
    reduced = bmr.savage_dickey(posterior, bmr.Gaussian([0, 0], 1), [1]).log_bayes_factor
    return reduced, laplace(1)[1] - full, quadrature(1) - quadrature(2)


def kept_shares(seed, correlation=0.0, omitted_effect=0.0, noise_ratio=1.0):
    """The shares kept of 5 true regressors, 14 spurious ones, and a stand-in for an omitted cause."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(100, 20))
    omitted = correlation * design[:, 5] + np.sqrt(1 - correlation**2) * rng.normal(size=100)
    y = design[:, :5].sum(1) / 2 + omitted_effect * omitted + rng.normal(size=100)
    weighted = design.T * noise_ratio**2
    kept = bmr.search(bmr.Likelihood(weighted @ design, weighted @ y), bmr.Gaussian(np.zeros(20), 1)).kept
    return kept[:5].mean(), kept[6:].mean(), kept[5]


def show(ax, settings, curves, names, **labels):
    print(f"\n{labels['title']}. {labels['ylabel']} by {labels['xlabel'][0].lower()}{labels['xlabel'][1:]}")
    print(" " * 28 + "".join(f"{setting:9.3g}" for setting in settings))
    for name, curve, colour, marker in zip(names, np.transpose(curves), (BLUE, VERMILION, GREEN), "os^"):
        print(f"{name:<28}" + "".join(f"{value:9.4f}" for value in curve))
        ax.plot(settings, curve, marker=marker, color=colour, label=name)
    ax.set(**labels)
    ax.legend(frameon=False)


figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
saturations = [0.01, 0.1, 0.25, 0.5, 1, 2]
scores = np.array([[nonlinear_scores(seed, each) for seed in range(SEEDS)] for each in saturations])
show(
    panels[0],
    saturations,
    np.median(np.abs(scores[..., [0, 0, 1]] - scores[..., [1, 2, 2]]), axis=1),
    ["reduction against refit", "reduction against exact", "refit against exact"],
    title="A nonlinear model",
    xlabel="Saturation κ",
    ylabel="Median difference (nats)",
    xscale="log",
    yscale="log",
)
kinds = ["true regressors", "spurious regressors", "stand-in for the cause"]
correlations = [0, 0.1, 0.2, 0.3, 0.5, 0.8]
show(
    panels[1],
    correlations,
    [np.mean([kept_shares(seed, each, 1) for seed in range(5 * SEEDS)], axis=0) for each in correlations],
    kinds,
    title="The parent omits a cause",
    xlabel="Correlation of cause and stand-in",
    ylabel="Share kept",
)
ratios = [0.25, 0.5, 1, 1.5, 2, 4]
shares = [np.mean([kept_shares(seed, noise_ratio=each) for seed in range(5 * SEEDS)], axis=0) for each in ratios]
show(
    panels[2],
    ratios,
    shares,
    kinds[:2],
    title="The parent misjudges the noise",
    xlabel="True over assumed noise s.d.",
    ylabel="Share kept",
)
figure.savefig("bmr_limits.png", dpi=150)
