"""The most probable path, against closed forms, quadrature and direct optimisation."""

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.optimize import least_squares
from scipy.stats import multivariate_normal

import pcsim
from pcsim.errors import NumericalError
from pcsim.gaussian import record
from pcsim.reference import linearised, mode
from tests.oracles.grid import mild_model, mild_posterior
from tests.oracles.nonlinear import golden_case, swing

START = {"start": 1, "start_sd": 0.7}


def reference(model, data, lookahead="all"):
    return pcsim.infer(model, data, solver="reference", lookahead=lookahead, method="laplace")


def scalar(equations, x, y, **others):
    return pcsim.Model(equations=equations, time="t", variables={"x": x, "y": {"columns": ["y"], **y}, **others})


def kernel(time, smoothness):
    return np.exp(-((time[:, None] - time) ** 2) / (4 * smoothness**2))


def direct_laplace(errors, size, log_scale):
    """The mode, covariance and evidence of standard normal shocks, given their whitened `errors`."""

    def residuals(shocks):
        return np.concatenate([shocks, errors(shocks)])

    def action(shocks):
        return 0.5 * (residuals(shocks) ** 2).sum()

    best = least_squares(residuals, np.zeros(size), jac="3-point", xtol=1e-14, ftol=1e-14, gtol=1e-14).x
    axes, signs = 1e-4 * np.eye(size), [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = (
        np.array([[sum(a * b * action(best + a * i + b * j) for a, b in signs) for i in axes] for j in axes]) / 4e-8
    )
    evidence = -action(best) - 0.5 * np.linalg.slogdet(hessian)[1] - log_scale
    return best, np.linalg.inv(hessian), evidence - 0.5 * len(errors(best)) * np.log(2 * np.pi)


def assert_posterior(result, name, mean, sd, within):
    np.testing.assert_allclose((result.mean[name].values - mean) / sd, 0, atol=within)
    np.testing.assert_allclose(result.sd[name].values, sd, rtol=within)


@pytest.fixture(params=["condensed", "recursive"])
def either_form(request, monkeypatch):
    if request.param == "recursive":
        monkeypatch.setattr(linearised, "_MOST_CONDENSED_SAMPLES", 0)
        monkeypatch.setattr("pcsim.discretisation.steps._BLOCK_BYTES", 0)
        monkeypatch.setattr(record, "_KEPT_BYTES", 0)


def test_bogacz_has_the_closed_form():
    result = reference(pcsim.load_model("bogacz"), {"u": [2, np.nan]})
    size = np.roots([2, 0, -3, -3]).real.max()
    assert_posterior(result, "v", [[size], [3]], [[(6 * size**2 - 3) ** -0.5], [1]], 1e-6)
    assert result.log_evidence == pytest.approx(-3.280992, abs=1e-6)
    assert result.posterior == "laplace"


@pytest.mark.parametrize("clock", [{}, {"dt": 1}])
def test_a_start_on_a_saddle_is_left(clock):
    result = reference(pcsim.load_model("bogacz").updated({"prior_size": 0, **clock}), {"u": [2.0]})
    assert abs(result.mean["v"].item()) == pytest.approx(1.5**0.5, abs=1e-3)
    assert result.sd["v"].item() == pytest.approx(6**-0.5, abs=1e-3)


@pytest.mark.parametrize("clock", [{}, {"dt": 1}])
@pytest.mark.parametrize("lateral", [0, 0.4])
def test_independent_rows_match_direct_optimisation(clock, lateral):
    random = np.random.default_rng(0)
    weights, y, u = random.normal(size=(4, 2)), random.normal(size=(3, 4)) / 2, random.normal(size=3)
    y[1, 2] = np.nan
    output = {"columns": list("abcd"), "noise": 0.5} | ({"lateral": {"sd": 0.25}} if lateral else {})
    model = pcsim.Model(
        equations="v = u\ny = tanh(W @ v)",
        variables={"v": {"size": 2, "noise": 0.6}, "u": {"columns": ["u"]}, "y": output},
        parameters={"W": weights},
        **clock,
    )
    model = model.at({"y.lateral": lateral * (np.eye(4, k=1) + np.eye(4, k=-1))}) if lateral else model
    result, mixing = reference(model, {"y": y, "u": u}), model.variables["y"].mixing
    rows = []
    for row, given in zip(y, u):
        seen = ~np.isnan(row)
        root = np.linalg.cholesky(mixing[seen] @ mixing[seen].T)

        def errors(shocks, row=row, given=given, seen=seen, root=root):
            return np.linalg.solve(root, (row - np.tanh(weights @ (given + 0.6 * shocks)))[seen])

        best, covariance, evidence = direct_laplace(errors, 2, np.log(root.diagonal()).sum())
        rows.append((given + 0.6 * best, 0.6 * np.sqrt(covariance.diagonal()), evidence))
    mean, sd, evidence = map(np.array, zip(*rows))
    assert_posterior(result, "v", mean, sd, 3e-4)
    assert result.log_evidence == pytest.approx(evidence.sum(), abs=3e-4)


@pytest.mark.parametrize("smoothness", [0, 0.6])
def test_a_curved_output_has_the_full_hessian(either_form, smoothness):
    """A random walk, at irregular times with one missing, has a known joint prior."""
    model = scalar("dx/dt = 0\ny = exp(x / 2)", {"noise": 0.3, **START}, {"noise": 0.4, "smoothness": smoothness})
    time = np.cumsum(np.random.default_rng(1).uniform(0.5, 1.5, 20))
    y, seen = pcsim.simulate(model, time, seed=1)["y"].values[:, 0], np.arange(20) != 4
    prior = np.linalg.cholesky(0.7**2 + 0.3**2 * (np.minimum.outer(time, time) - time[0]))
    noise = kernel(time[seen], smoothness) + 1e-4 * np.eye(19) if smoothness else np.eye(19)
    root = 0.4 * np.linalg.cholesky(noise)
    best, covariance, evidence = direct_laplace(
        lambda shocks: np.linalg.solve(root, (y - np.exp((1 + prior @ shocks) / 2))[seen]),
        20,
        np.log(root.diagonal()).sum(),
    )
    mean, sd = (1 + prior @ best)[:, None], np.sqrt((prior @ covariance * prior).sum(1))[:, None]
    data = {"time": time, "y": np.where(seen, y, np.nan)}
    whole, moving = reference(model, data), reference(model, data, 2)
    assert_posterior(whole, "x", mean, sd, 3e-4)
    assert whole.log_evidence == pytest.approx(evidence, abs=1e-3)
    # The window's last rows have seen everything too, but through its frozen prior.
    np.testing.assert_allclose((moving.mean["x"].values - mean)[-3:] / sd[-3:], 0, atol=0.01)
    np.testing.assert_allclose(moving.sd["x"].values[-3:], sd[-3:], rtol=0.005)
    assert moving.log_evidence == pytest.approx(evidence, abs=0.02)


def test_the_mode_of_a_nonlinear_flow_matches_direct_optimisation(either_form):
    """Two unknown starts and a known input, integrated by SciPy."""
    model = scalar(
        "dx/dt = [x[1], u - sin(x[0])]\ny = x[0]",
        {"size": 2, "noise": 0, **START},
        {"noise": 0.05},
        u={"columns": ["u"]},
    )
    time = 0.5 * np.arange(14)
    data = pcsim.simulate(model, time, seed=0, inputs={"u": -0.1 * time})

    def path(shocks):
        return solve_ivp(
            lambda t, x: [x[1], -0.1 * t - np.sin(x[0])],
            (0, 6.5),
            1 + 0.7 * shocks,
            "DOP853",
            time,
            rtol=1e-11,
            atol=1e-11,
        ).y.T

    best, _, evidence = direct_laplace(lambda s: (data["y"].values[:, 0] - path(s)[:, 0]) / 0.05, 2, 14 * np.log(0.05))
    result = reference(model, data)
    np.testing.assert_allclose((result.mean["x"] - path(best)) / result.sd["x"], 0, atol=2e-3)
    assert result.log_evidence == pytest.approx(evidence, abs=0.05)  # the flow's curvature is left out


@pytest.mark.parametrize("lookahead", [0, "all"])
def test_a_mild_model_is_close_to_quadrature(lookahead):
    data = pcsim.simulate(mild_model(), 40, seed=0)
    mean, sd, evidence = mild_posterior(data["y"].values, lookahead == "all")
    result = reference(mild_model(), data, lookahead)
    # A mode is not a mean: the gap is Laplace's, and of the order of the curvature times the s.d.
    assert_posterior(result, "x", mean[:, None], sd[:, None], 0.1)
    assert result.log_evidence == pytest.approx(evidence, abs=0.3)


@pytest.mark.parametrize("lookahead", [0, 2, "all"])
def test_a_linear_model_that_varies_is_exact(lookahead):
    model = scalar(
        "dx/dt = -(1 + sin(3 * t)) * x + 1\ny = u * x + t",
        {"noise": 0.5, **START},
        {"noise": 0.3, "smoothness": 0.4, "transform": "log"},
        u={"columns": ["u"]},
    )
    random = np.random.default_rng(0)
    time, u = np.cumsum(random.uniform(0.2, 1, 8)), random.normal(size=8)
    y = time + random.normal(size=8)

    def decay(early, late):
        return np.exp(early - late + (np.cos(3 * late) - np.cos(3 * early)) / 3)

    def gathered(power):
        return np.array([quad(lambda s, t=t: decay(s, t) ** power, time[0], t)[0] for t in time])

    mean, variance = decay(time[0], time) + gathered(1), 0.49 * decay(time[0], time) ** 2 + 0.25 * gathered(2)
    prior = np.triu(variance[:, None] * decay(time[:, None], time))
    prior += np.triu(prior, 1).T
    total = u[:, None] * prior * u + 0.09 * (kernel(time, 0.4) + 1e-4 * np.eye(8))
    expected = []
    for row in range(8):
        used = slice(8 if lookahead == "all" else row + lookahead + 1)
        shared = (prior[row] * u)[used]
        gain = np.linalg.solve(total[used, used], shared)
        expected.append([mean[row] + gain @ (y - u * mean - time)[used], np.sqrt(variance[row] - gain @ shared)])
    result = reference(model, {"time": time, "y": np.exp(y), "u": u}, lookahead)
    assert_posterior(result, "x", *np.transpose(expected)[..., None], 1e-6)
    assert result.log_evidence == pytest.approx(
        multivariate_normal(u * mean + time, total).logpdf(y) - y.sum(), abs=1e-5
    )
    assert result.posterior == "exact"


def test_smooth_noise_on_a_flow_is_exact_where_the_model_is_all_but_linear(either_form):
    linear = pcsim.load_model("convolution")
    bent = linear.updated({"equations": "dx/dt = A @ x + B @ v + 1e-12 * sin(x)\ny = C @ x\nv = 0"})
    data = pcsim.simulate(linear, np.r_[0:6, 8:14], seed=0)
    exact, result = reference(linear, data), reference(bent, data)
    for name in "xvy":
        assert_posterior(result, name, exact.mean[name].values, exact.sd[name].values, 0.01)
    np.testing.assert_allclose(result.surprise, exact.surprise, atol=0.01)


def test_a_row_uses_its_lookahead_and_no_more():
    model, data = swing(0, 30)
    changed = data.copy(deep=True)
    changed["position"].values[20:] += 0.1
    before, after = (reference(model, each, 3) for each in (data, changed))
    for part in ("mean", "sd"):
        same = (getattr(before, part)["angle"] == getattr(after, part)["angle"]).values
        assert same[:17].all() and not same[17]


@pytest.mark.parametrize(("name", "targets", "first"), [
    ("birdsong", {"fast": 0.45, "control": 1.0}, 32),
    ("lorenz", {"x": 0.42}, 32),
    ("double_well", {"x": 0.83}, 0),
])  # fmt: skip
def test_it_does_better_than_spm_from_the_same_starts(shared, name, targets, first):
    model, data, truth = golden_case(name, shared / "golden")
    result, shown = reference(model, data, 3), np.abs if name == "double_well" else np.asarray
    for variable, target in targets.items():
        errors = shown(result.mean[variable].values) - shown(truth[variable])
        assert np.sqrt((errors[first:] ** 2).mean()) <= target


@pytest.mark.parametrize("seed", [4, 9, 10])
def test_it_leaves_the_wrong_lobe(seed):
    """In these draws the first samples favour the mirror image of the true path."""
    model = pcsim.load_model("lorenz")
    data = pcsim.simulate(model.updated({"x.start": [0, 0, 28], "x.start_sd": 3}), 48, seed=seed)
    assert np.abs(reference(model, data, 0).mean["x"].values - data["x"].values)[32:].max() < 2


@pytest.mark.parametrize("equations", ["dx/dt = -x + 0.8 * relu(x)\ny = x", "dx/dt = -tanh(y)\ny = x + x^3 / 5"])
def test_it_follows_kinks_and_outputs_that_feed_back(equations):
    model = scalar(equations, {"noise": 0.5, **START}, {"noise": 0.1})
    data = pcsim.simulate(model, 30, seed=0)
    result = reference(model, data, 1)
    assert 0.5 < np.std((result.mean["x"].values - data["x"].values) / result.sd["x"].values) < 1.5


def test_not_converging_names_the_time(monkeypatch):
    monkeypatch.setattr(mode, "_descend", lambda path, *_, **__: None)
    with pytest.raises(NumericalError, match="at time 7, the search .* did not converge"):
        reference(mild_model().updated({"dt": None, "time": "t"}), {"time": [7, 8], "y": [0, 1]})


def test_leaving_a_domain_names_the_equation_and_time():
    model = scalar("dx/dt = -0.4\ny = log(x)", {"noise": 0.01, "start": 1, "start_sd": 0.01}, {"noise": 1})
    with pytest.raises(NumericalError, match='at time 3, the equation of "y" needs log'):
        reference(model, {"time": np.arange(6), "y": np.zeros(6)})
