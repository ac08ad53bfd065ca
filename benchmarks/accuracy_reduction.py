"""Model reduction's accuracy at full size, each figure beside its target."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from benchmarks.harness import SHARED, golden
from benchmarks.regressions import brute_force, group_coverage, joint_fit, recorded_regressions, sparse_regression
from experiments.bmr_mixture import clusters_found, discover
from pcsim import bmr

Row = tuple[str, str, str]  # the check, its figure and its target
# The full prior is at times thousands of times narrower than this reduced one, in some direction.
OUTSIDE = "Gaussian, unrelated priors"


def _refit_errors(rng: np.random.Generator) -> dict[str, float]:
    """One random reduction per family, less the difference of two closed-form evidences."""
    regression = sparse_regression(rng, 6, 12, 0.5)
    root, other = rng.normal(size=(6, 6)), rng.normal(size=(6, rng.integers(7)))
    rates, probabilities = rng.uniform(0.1, 20, (2, 3)), rng.dirichlet(np.ones(3), 2)
    data, likelihood = rng.integers(1, 50, 3), rng.random(3)
    updated = probabilities[0] * likelihood / (probabilities[0] @ likelihood)
    prior, shift = bmr.Gaussian(rng.normal(size=6), root @ root.T), rng.normal(size=6)
    within = bmr.Gaussian(prior.mean + root @ shift, root @ other @ other.T @ root.T)

    def gaussian(reduced: bmr.Gaussian) -> tuple:
        return (regression.posterior(prior), prior, reduced), list(map(regression.log_evidence, (prior, reduced)))

    cases = {
        "Gaussian": gaussian(within),
        OUTSIDE: gaussian(bmr.Gaussian(shift, other @ other.T)),
        "Dirichlet": (
            map(bmr.Dirichlet, (rates[0] + data, *rates)),
            stats.dirichlet_multinomial.logpmf(data, rates, data.sum()),
        ),
        "beta": (
            (bmr.Beta(*each[:2]) for each in (rates[0] + data, *rates)),
            stats.betabinom.logpmf(data[0], data[:2].sum(), *rates.T[:2]),
        ),
        "gamma": (
            (bmr.Gamma(*each[:2]) for each in (rates[0] + data, *rates)),
            stats.nbinom.logpmf(data[0], rates[:, 0], rates[:, 1] / (rates[:, 1] + data[1])),
        ),
        "categorical": (map(bmr.Categorical, (updated, *probabilities)), np.log(probabilities @ likelihood)),
        "multinomial": (
            (bmr.Multinomial(7, each) for each in (updated, *probabilities)),
            7 * np.log(probabilities @ likelihood),
        ),
    }
    return {
        family: abs(bmr.reduce(*given).log_bayes_factor - (evidence[1] - evidence[0]))
        for family, (given, evidence) in cases.items()
    }


def _families() -> Iterator[Row]:
    errors = [_refit_errors(np.random.default_rng(seed)) for seed in range(300)]
    for family in errors[0]:
        yield (
            f"{family} against a refit, worst of 300",
            f"{max(e[family] for e in errors):.1e} nats",
            "none" if family == OUTSIDE else "1e-8",
        )


def _searches() -> Iterator[Row]:
    prior = bmr.Gaussian(np.zeros(12), 1)
    for correlation in (0, 0.5, 0.9):
        found = np.zeros(2, int)
        for seed in range(200):
            regression = sparse_regression(np.random.default_rng(seed), 12, 24, correlation)
            posterior, best = regression.posterior(prior), brute_force(regression)
            found += [bmr.search(posterior, prior, doubtful=d).log_bayes_factor > best - 1e-8 for d in (None, 0)]
        figure = f"{found[0] / 200:.1%} ({found[1] / 200:.1%} without enumeration)"
        yield f"Best of 2^12 models found, correlation {correlation}", figure, "99%"
    prior = bmr.Gaussian(np.zeros(18), 1)
    for rows, correlation in ((36, 0), (36, 0.9), (15, 0), (15, 0.9)):
        hits = 0
        for seed in range(100):
            fit = sparse_regression(np.random.default_rng(seed), 18, rows, correlation).likelihood()
            hits += (bmr.search(fit, prior).kept == bmr.search(fit, prior, doubtful=18).kept).all()
        yield f"Best of 2^18 found, {rows} observations, correlation {correlation}", f"{hits}%", "none"


def _group() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    subjects, prior = [sparse_regression(rng, 10, 20, 0.5) for _ in range(16)], bmr.Gaussian(np.zeros(10), 1)
    design = np.column_stack([np.ones(16), rng.normal(size=16)])
    group = bmr.peb([each.posterior(prior) for each in subjects], prior, design, components="fixed")
    joint, evidence = joint_fit(subjects, design, group.prior, prior.cov / 16)
    parts = [group.effects, *group.subjects]
    error = max(
        np.abs(np.concatenate([part.mean for part in parts]) - joint.mean).max(),
        np.abs(np.concatenate([part.variance for part in parts]) - joint.variance).max(),
        abs(group.log_bayes_factor - evidence + sum(each.log_evidence(prior) for each in subjects)),
    )
    yield "PEB against the joint fit: means, variances, evidence", f"{error:.1e}", "1e-8"


def _coverage() -> Iterator[Row]:
    """As the true covariance between subjects goes through C/64, C/16, C/8, C/4, C/2 and C."""
    for subjects, size, components in ((16, 4, "single"), (16, 4, "all"), (40, 10, "single"), (8, 1, "single")):
        for name, variance, target in (("default", None, "90%"), ("held at 1/16", 1 / 16, "none")):
            options = {"components": components, "log_precision_variance": variance}
            shares = (group_coverage(800 // size, subjects, size, 1 / k, **options) for k in (64, 16, 8, 4, 2, 1))
            check = f"PEB coverage, {subjects} by {size}, {components}, {name}"
            yield check, " ".join(f"{share:.0%}" for share in shares), target


def _recorded() -> Iterator[Row]:
    case = golden("bmr_gaussian")
    errors = []
    for inputs, truth in zip(case["inputs"], case["truth"]):
        given = (bmr.Gaussian(inputs[f"{x}_mean"], inputs[f"{x}_cov"]) for x in ("posterior", "prior", "reduced"))
        errors.append(abs(bmr.reduce(*given).log_bayes_factor - truth["exact_dF"]))
    yield f"{len(errors)} recorded Gaussian reductions, worst", f"{max(errors):.1e} nats", "1e-6"
    for size in (20, 64, 200, 500):
        case = golden(f"bmr_search{size}")
        (regression,), prior = recorded_regressions(case)
        winners = bmr.search(regression.posterior(prior), prior).kept, np.array(case["outputs"]["kept"], bool)
        ours, theirs = (regression.log_evidence(prior.without(~kept)) for kept in winners)
        yield f"Evidence over SPM's winner, {size} parameters", f"{ours - theirs:+.3f} nats", "0 or more"
    for name in ("peb_small", "peb_small_all", "peb_16x158"):
        case = golden(name)
        subjects, prior = recorded_regressions(case)
        posteriors = [each.posterior(prior) for each in subjects]
        group = bmr.peb(posteriors, prior, case["inputs"]["group_design"], components=case["inputs"]["components"])
        truth = np.ravel(case["truth"]["group_effects"], "F")
        means = group.effects.mean, np.ravel(case["outputs"]["group_mean"], "F")
        ours, theirs = (np.sqrt(np.mean((mean - truth) ** 2)) for mean in means)
        yield f"RMS error of group effects, {name}", f"{ours:.4f} (SPM {theirs:.4f})", "none"
    geyser = np.loadtxt(SHARED / "data/old_faithful/faithful.csv", delimiter=",", skiprows=1)
    counts = [len(discover(geyser, np.random.default_rng(seed))[1].means) for seed in range(20)]
    yield "Old Faithful gives 2 clusters", f"{counts.count(2)} of 20 starts", "none"


def rows() -> Iterator[Row]:
    yield from _families()
    yield from _searches()
    yield from _group()
    yield from _coverage()
    right = clusters_found(range(100)) == 5
    yield ("Mixture gives the true 5 clusters", f"{right[:20].sum()} of 20 seeds ({right.sum()} of 100)", "18 of 20")
    if SHARED.is_dir():
        yield from _recorded()


if __name__ == "__main__":
    for check, figure, target in rows():
        print(f"{check:<58}{figure:<40}target: {target}")
