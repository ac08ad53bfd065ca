"""Find the number of clusters by Dirichlet reduction and merging (Friston, Parr and Zeidman, §6.2).

Usage: python bmr_mixture.py [faithful.csv]

The file is R's Old Faithful data: a header, then eruption and waiting times in minutes.
"""

import sys
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import digamma, softmax

from pcsim import bmr
from pcsim.plot.style import BLUE, GREY, VERMILION

START, MERGE_NATS = 8, 3.0
MEAN_WEIGHT = 0.01  # observations that the prior on a cluster's mean is worth
PRIOR_VARIANCE = 0.25  # of a cluster, as a share of the data's; a much smaller one favours splinters


class Mixture(NamedTuple):
    responsibility: np.ndarray  # (points, clusters)
    means: np.ndarray
    covs: np.ndarray


def fit(points, responsibility):
    """Variational Bayes with flat Dirichlet and normal-Wishart priors (Bishop 2006, §10.2)."""
    centre, size = points.mean(0), points.shape[1]
    centred, prior_scatter = points - centre, size * PRIOR_VARIANCE * np.diag(points.var(0))
    for _ in range(500):
        counts = responsibility.sum(0)
        weight, freedom = counts + MEAN_WEIGHT, counts + size
        means = responsibility.T @ centred / weight[:, None]
        scatter = prior_scatter + (responsibility.T[:, None] * centred.T) @ centred
        scatter -= weight[:, None, None] * means[:, None] * means[..., None]
        covs, errors = scatter / freedom[:, None, None], centred - means[:, None]
        log_precision = digamma((freedom[:, None] - np.arange(size)) / 2).sum(1) - np.linalg.slogdet(scatter)[1]
        distance = (errors @ np.linalg.inv(covs) * errors).sum(2).T + size / weight
        previous = responsibility
        responsibility = softmax(digamma(counts + 1) + (log_precision - distance) / 2, axis=1)
        if np.abs(responsibility - previous).max() < 1e-3:
            break
    return Mixture(responsibility, means + centre, covs)


def divergences(mixture):
    """KL(cluster i ‖ cluster j) in nats, and infinity where i is j."""
    precisions, volumes = np.linalg.inv(mixture.covs), np.linalg.slogdet(mixture.covs)[1]
    gaps = mixture.means[:, None] - mixture.means
    nats = np.einsum("jab,iab->ij", precisions, mixture.covs) + np.einsum("ija,jab,ijb->ij", gaps, precisions, gaps)
    nats = (nats - gaps.shape[2] + volumes - volumes[:, None]) / 2
    return nats + np.diag(np.full(len(nats), np.inf))


def discover(points, rng, merge_nats=MERGE_NATS):
    """The first mixture, the last, and how many clusters were pruned and how many merged."""
    labels = kmeans2(points / points.std(0), START, iter=1, minit="++", seed=rng)[1]
    first = mixture = fit(points, np.eye(START)[labels])
    pruned = merged = 0
    while True:
        responsibility = mixture.responsibility.copy()
        prior = bmr.Dirichlet(np.ones(responsibility.shape[1]))
        kept = bmr.search(bmr.Dirichlet(prior.counts + responsibility.sum(0)), prior).kept
        pruned += np.sum(~kept)
        if kept.all():
            nats = divergences(mixture)
            if nats.min() >= merge_nats:
                return first, mixture, pruned, merged
            absorbed, host = np.unravel_index(nats.argmin(), nats.shape)
            responsibility[:, host] += responsibility[:, absorbed]
            kept[absorbed], merged = False, merged + 1
        mixture = fit(points, responsibility[:, kept])


def five_clusters(rng, count=500):
    """Clusters of random weight, shape and orientation, scattered about a ring."""
    angles = 2 * np.pi * np.arange(5) / 5
    means = 6 * np.column_stack([np.cos(angles), np.sin(angles)]) + 0.5 * rng.normal(size=(5, 2))
    roots = np.linalg.qr(rng.normal(size=(5, 2, 2)))[0] * rng.uniform(0.5, 1.3, (5, 1, 2))
    labels = rng.choice(5, count, p=rng.dirichlet(np.full(5, 10)))
    return means[labels] + (roots[labels] @ rng.normal(size=(count, 2, 1)))[..., 0]


def clusters_found(seeds, merge_nats=MERGE_NATS):
    generators = map(np.random.default_rng, seeds)
    return np.array([len(discover(five_clusters(rng), rng, merge_nats)[1].means) for rng in generators])


def draw(ax, points, mixture, title, labels):
    turn = np.linspace(0, 2 * np.pi, 100)
    ax.plot(*points.T, ".", color=GREY, markersize=2)
    for mean, cov, count in zip(mixture.means, mixture.covs, mixture.responsibility.sum(0)):
        outline = mean[:, None] + 2 * np.linalg.cholesky(cov) @ [np.cos(turn), np.sin(turn)]
        ax.plot(*outline, **({"color": BLUE} if count > 1 else {"color": VERMILION, "linestyle": "--"}))
    ax.set(title=f"{title}: {len(mixture.means)} clusters", xlabel=labels[0], ylabel=labels[1])


def main():
    for rule, nats in (("reduction and merging", MERGE_NATS), ("reduction alone", 0)):
        right = np.sum(clusters_found(range(20), nats) == 5)
        print(f"From {START} clusters to the true 5 by {rule}: {right} of 20 seeds")
    rng = np.random.default_rng(0)
    simulated = five_clusters(rng)
    if len(sys.argv) > 1:
        source, geyser = "Old Faithful", np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
    else:
        print("No path to Old Faithful was given, so a geyser is simulated.")
        source = "Simulated geyser"
        geyser = np.vstack([rng.normal((2, 54), (0.3, 6), (97, 2)), rng.normal((4.3, 80), (0.4, 6), (175, 2))])
    figure, panels = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    cases = (
        ("Five sources", simulated, ("Feature 1 (arbitrary units)", "Feature 2 (arbitrary units)")),
        (source, geyser, ("Eruption (min)", "Wait (min)")),
    )
    for (name, points, labels), row in zip(cases, panels):
        first, last, pruned, merged = discover(points, rng)
        weights = last.responsibility.mean(0).round(3)
        print(f"{name}: {len(weights)} clusters with weights {weights}; {pruned} pruned, {merged} merged")
        draw(row[0], points, first, f"{name}, fitted", labels)
        draw(row[1], points, last, "Reduced", labels)
    figure.supxlabel(
        "Ellipses span 2 s.d.; the dashed one marks the emptied clusters, which coincide.", fontsize="medium"
    )
    figure.savefig("bmr_mixture.png", dpi=150)


if __name__ == "__main__":
    main()
