import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pcsim


def gaps(awake, fitted):
    return np.abs(awake.vector - fitted.vector) / fitted.entry_sd


def conjugate(u, y, weights):
    """Bayesian regression with noise s.d. 0.5 and prior s.d. 2, each row counted by its weight."""
    cov = np.linalg.inv(u.T * weights @ u / 0.25 + np.eye(u.shape[1]) / 4)
    return cov @ (u.T * weights) @ y / 0.25, np.sqrt(cov.diagonal())


@settings(max_examples=10)
@given(st.integers(2, 4), st.integers(1, 40), st.floats(0, 1), st.integers(0, 99))
def test_a_regression_is_learnt_exactly_across_days(regression, size, rows, forgetting, seed):
    rng = np.random.default_rng(seed)
    u, y = rng.normal(size=(2 * rows, size)), rng.normal(size=2 * rows)
    first = pcsim.wake(regression(size), {"u": u[:rows], "y": y[:rows]})
    second = pcsim.wake(first, {"u": u[rows:], "y": y[rows:]}, forgetting=forgetting)
    mean, sd = conjugate(u, y, np.repeat([forgetting, 1], rows))
    # The error units settle to about ten digits.
    np.testing.assert_allclose(second.mean["w"], mean, atol=1e-7)
    np.testing.assert_allclose(second.sd["w"], sd, rtol=1e-7)


def test_memory_discounts_old_samples_exponentially(regression):
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    awake = pcsim.wake(regression(2, dt=0.5, memory=4), {"u": u, "y": y})
    for row in (10, 59):
        weights = np.exp(-0.5 * np.arange(row, -1, -1) / 4)
        expected = conjugate(u[: row + 1], y[: row + 1], weights)[0]
        np.testing.assert_allclose(awake.history["w"][row], expected, atol=1e-7)
    predicted = (u[1:] * awake.history["w"].values[:-1]).sum(1)
    np.testing.assert_allclose(awake.innovations["y"][1:, 0], (y[1:] - predicted) / 0.5, atol=1e-7)
    np.testing.assert_allclose(awake.errors["y"][-1], awake.innovations["y"][-1], atol=1e-9)


@pytest.mark.parametrize("traces", ["exact", "local"])
def test_one_pass_nears_the_batch_posterior_and_learns_the_decay(network, day, traces):
    data = day(1, bins=1500)
    awake, fitted = pcsim.wake(network, data, traces=traces), pcsim.fit(network, data)
    assert np.median(gaps(awake, fitted)) < 0.5
    np.testing.assert_allclose(awake.entry_sd, fitted.entry_sd, rtol=0.3)
    # A plain Hebbian rule would learn no decay at all.
    assert abs(awake.mean["A"].diagonal().mean() + 0.25) < 0.05


@pytest.mark.parametrize("traces", ["exact", "local"])
def test_noise_levels_smoothness_and_lateral_links_are_learnt_through_gaps(traces):
    smooth = {"noise": {"about": 3, "factor": 5}, "smoothness": {"about": 1.2, "factor": 3}}
    model = pcsim.Model(
        equations="dx/dt = -x\ny = x",
        dt=1,
        variables={"x": {"size": 2, "lateral": {"sd": 0.5}, **smooth}, "y": {"columns": ["a", "b"], "noise": 0.1}},
    )
    truth = {"x.noise": 1, "x.smoothness": 0.7, "x.lateral": [[0, 0.5], [0.5, 0]]}
    y = pcsim.simulate(model, 1000, 0, parameters=truth)["y"].values.copy()
    y[300:340, 0] = y[500:510] = np.nan
    awake = pcsim.wake(model, {"y": y}, traces=traces, order=3)
    for name, value in truth.items():
        np.testing.assert_allclose(awake.mean[name], value, rtol=0.15)
    assert np.isnan(awake.innovations["y"].values).tolist() == np.isnan(y).tolist()


def test_a_chaotic_circuit_keeps_to_its_data_while_it_learns():
    lorenz = pcsim.load_model("lorenz")
    model = lorenz.updated({"a": {"mean": 15, "sd": 5}, "c": {"mean": 43, "sd": 5}})
    awake = pcsim.wake(model, pcsim.simulate(lorenz, np.arange(300.0), seed=3))
    np.testing.assert_allclose([awake.mean["a"], awake.mean["c"]], [18, 46.92], atol=1)


def test_a_static_model_with_a_nonlinear_output_is_learnt():
    model = pcsim.Model(
        equations="v = a\ny = [b * exp(v / 2), v]",
        variables={"v": {"noise": 1}, "y": {"columns": ["p", "q"], "noise": 0.3}},
        parameters={"a": {"sd": 2}, "b": {"mean": 1, "sd": 1}},
    )
    data = pcsim.simulate(model, 80, parameters={"a": 1, "b": 2})
    awake, fitted = pcsim.wake(model, data), pcsim.fit(model, data)
    assert gaps(awake, fitted).max() < 1.5
    assert gaps(pcsim.sleep(awake), fitted).max() < 0.05


def test_it_is_causal_and_its_history_ends_at_its_answer(network, day, awake):
    y = day(0)["y"].values.copy()
    y[400:] = 0
    other = pcsim.wake(network, {"y": y})
    np.testing.assert_array_equal(other.history["A"][:400], awake.history["A"][:400])
    np.testing.assert_array_equal(awake.history["A"][-1], awake.mean["A"])
    assert np.abs(other.mean["A"] - awake.mean["A"]).max() > 0.05


def test_trials_of_unequal_length_share_their_weights(network, day, chain):
    awake = pcsim.wake(network, [day(k, bins=bins) for k, bins in enumerate((150, 1, 300))])
    assert awake.history["A"].shape == (300, 3, 4, 4)
    assert np.abs(awake.mean["A"] - chain).max() < 4 * awake.sd["A"].max()


def test_brian2_learns_as_the_native_engine_does():
    model = pcsim.Model(
        equations="dx/dt = a * x\ny = x",
        dt=1,
        variables={"x": {"noise": 1}, "y": {"columns": ["y"], "noise": {"about": 0.5}}},
        parameters={"a": {"mean": -1, "sd": 1}},
    )
    native, brian = (pcsim.wake(model, {"y": [1, 2, 1.5, -1]}, engine=e) for e in ("native", "brian2"))
    assert abs(native.mean["a"] + 1) > 0.1
    # Finite differences in the traces magnify the engines' rounding.
    np.testing.assert_allclose(brian.history.to_array(), native.history.to_array(), atol=1e-6)


def test_bad_input_is_refused(network, day, awake):
    data = day(0, bins=5)
    for call, words in [
        (lambda: pcsim.wake("network", data), "not a Model"),
        (lambda: pcsim.wake(awake.model, data), "nothing to learn"),
        (lambda: pcsim.wake(network, data, forgetting=0.5), "no earlier days"),
        (lambda: pcsim.wake(awake, data, forgetting=2), "from 0 to 1"),
        (lambda: pcsim.wake(network, data, traces="hebb"), "exact, local"),
        (lambda: pcsim.wake(network, {"y": np.full((3, 4), np.nan)}), "missing"),
        (lambda: pcsim.sleep(network), "pcsim.wake or pcsim.fit"),
        (lambda: pcsim.sleep(awake, inclusion_rate=0), "inclusion_rate"),
        (lambda: pcsim.audit(awake), "slept result"),
    ]:
        with pytest.raises(pcsim.InputError, match=words):
            call()
