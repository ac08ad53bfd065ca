"""Named hypotheses, tables, plots and the mixture experiment."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.regressions import sparse_regression
from experiments import bmr_mixture
from pcsim import bmr
from pcsim.plot import reduction as plot

AWKWARD = ["<b>$x_$", "two\nlines"]
PRIOR, POSTERIOR = bmr.Gaussian([0, 0], 1, names=AWKWARD), bmr.Gaussian([1, 0.1], 0.1)
HYPOTHESES = {AWKWARD[0]: PRIOR.without([1]), "full": PRIOR}


def test_hypotheses_get_the_probabilities_of_their_refits():
    regression = sparse_regression(np.random.default_rng(0), 2, 5)
    weights = {AWKWARD[0]: 0.2, "full": 0.8}
    comparison = bmr.compare(regression.posterior(PRIOR), PRIOR, HYPOTHESES, weights)
    joint = np.array([weights[name] * np.exp(regression.log_evidence(each)) for name, each in HYPOTHESES.items()])
    assert_allclose(list(comparison.probabilities.values()), joint / joint.sum())
    assert comparison.best == list(HYPOTHESES)[joint.argmax()]
    searched = bmr.search(regression.posterior(PRIOR), PRIOR, protect=[0], inclusion_rate=0.8)
    assert_allclose(comparison.average.mean, searched.average.mean)
    assert_allclose(comparison.average.cov, searched.average.cov)


@pytest.mark.parametrize(
    "make",
    [
        lambda: PRIOR,
        lambda: bmr.reduce(POSTERIOR, PRIOR, PRIOR),
        lambda: bmr.search(POSTERIOR, PRIOR),
        lambda: bmr.search(bmr.Dirichlet([[9, 1], [4, 4]], AWKWARD), bmr.Dirichlet([1, 1])),
        lambda: bmr.compare(POSTERIOR, PRIOR, HYPOTHESES),
        lambda: bmr.peb([POSTERIOR] * 3, PRIOR),
    ],
)
def test_results_print_plot_and_pickle_with_names_as_typed(make):
    result = pickle.loads(pickle.dumps(make()))
    assert AWKWARD[0] in str(result) and "two\nlines" not in str(result)
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    ax = plot.parameters(result)
    ax.figure.canvas.draw()
    assert r"\$x_\$" in ax.get_xticklabels()[0].get_text()
    plt.close(ax.figure)


def test_long_tables_are_cut_and_say_so():
    long = bmr.Gamma(np.arange(1, 101), 2)
    assert "60 more rows" in repr(long) and len(long.table().splitlines()) == 102


def test_plots_show_the_search():
    best = bmr.search(POSTERIOR, PRIOR)
    figure, (left, right) = plt.subplots(1, 2)
    assert_allclose([line.get_ydata()[0] for line in plot.inclusion(best, left).lines], best.inclusion)
    widths = [bar.get_width() for bar in plot.model_probabilities(best, ax=right).patches]
    assert_allclose(widths, best.models().probabilities)
    figure.canvas.draw()
    plt.close(figure)


def test_the_mixture_finds_five_clusters():
    assert (bmr_mixture.clusters_found(range(5)) == 5).all()


def test_old_faithful_has_two_clusters(shared):
    points = np.loadtxt(shared / "data/old_faithful/faithful.csv", delimiter=",", skiprows=1)
    mixture = bmr_mixture.discover(points, np.random.default_rng(0))[1]
    # The maximum-likelihood weights; the priors move them a little.
    assert_allclose(np.sort(mixture.responsibility.mean(0)), [0.3559, 0.6441], atol=0.005)
