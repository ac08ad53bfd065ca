import numpy as np
import pytest

import pcsim
from pcsim.data.trials import as_trials
from pcsim.result.estimate import Estimate
from pcsim.result.result import assemble


def test_channels_are_split_by_variable_with_time_first(made):
    result = made([1.0, 2, 4])
    assert result.mean["x"].values.tolist() == [[1, 2], [4, 8], [16, 32]]
    assert result.mean["v"].values.tolist() == [[3], [12], [48]]
    assert result.sd["y"].dims[0] == "time" and result.sd["time"].values.tolist() == [1, 2, 4]
    assert result.free_energy.values.tolist() == [2, 3, 5]


def test_traces_run_over_neural_time_and_know_the_held_sample(made):
    errors = made([1.0, 4]).errors["y"]
    assert errors.dims[0] == "neural_time" and errors.values.ravel().tolist() == [0, -1, -2, -3, -4, -5]
    assert errors["time"].values.tolist() == [1, 1, 1, 4, 4, 4]


def test_trials_are_padded_and_their_totals_add(made):
    result = made([1.0, 2, 4], [1.0, 3])
    np.testing.assert_array_equal(result.mean["v"][..., 0], [[3, 3], [12, 27], [48, np.nan]])
    np.testing.assert_array_equal(result.mean["trial.time"], [[1, 1], [2, 3], [4, np.nan]])
    assert "time" not in result.mean.coords and "time" in made([1.0, 2, 4], [1.0, 2]).mean.coords
    assert result.free_action == 5
    assert result.spikes["trial"].tolist() == [0, 0, 1, 1]


def test_a_taylor_series_continues_a_parabola_exactly(made):
    result = made([1.0, 2, 4])
    np.testing.assert_allclose(result.extrapolate(0.5)["x"], np.outer(np.array([1.5, 2.5, 4.5]) ** 2, [1, 2]))
    np.testing.assert_allclose(result.extrapolate([1, 2], sample=-1)["v"], [[75], [108]])
    ragged = made([1.0, 2, 4], [1.0, 3]).extrapolate(1, sample=-1)
    np.testing.assert_allclose(ragged["v"], [[75], [48]])
    with pytest.raises(pcsim.InputError, match="no row 3"):
        result.extrapolate(1, sample=3)


@pytest.mark.parametrize(
    "name", ["errors", "traces", "free_energy", "free_action", "log_evidence", "spikes", "rate", "motion"]
)
def test_asking_for_what_a_solver_does_not_give_is_an_error(name, model):
    data = {"time": [0], "y": [0], "u": [0]}
    bare = assemble(
        model, data, as_trials(model, data), [Estimate(np.ones((1, 4)), np.ones((1, 4)))], {"solver": "reference"}
    )
    with pytest.raises(pcsim.InputError, match=r"this result \(reference\) has no"):
        getattr(bare, name)
    assert not hasattr(bare, name)


def test_scores_match_a_sum_by_hand(made):
    time = np.array([1.0, 2, 4, 5])
    truth = 3 * time**2 + [1, 1, 5, np.nan]
    table = pcsim.compare(made(time, shift=1), made(time), {"time": time, "y": time, "u": time, "v": truth})
    assert table["gap"].tolist() == [0.5] * 3 and table["sd_ratio"].tolist() == [1] * 3
    row = table.loc["v"]
    assert (row["error"], row["reference_error"]) == pytest.approx((np.sqrt(16 / 3), 3))
    assert row["coverage"] == pytest.approx(2 / 3)  # 4 lies outside 1.64 x 2
    assert np.isnan(table.loc["x", "error"])


def test_a_gap_leaves_out_what_the_reference_knows_perfectly_or_not_at_all(made):
    reference = made([1.0, 2, 3])
    reference.estimates[0].sd[:2] = [[0], [np.inf]]
    assert pcsim.compare(made([1.0, 2, 3], shift=1), reference)["gap"].tolist() == [0.5] * 3


def test_results_on_other_data_cannot_be_compared(made):
    for other in (made([1.0, 3]), made([1.0]), "exact"):
        with pytest.raises(pcsim.InputError, match="reference"):
            pcsim.compare(made([1.0, 2]), other)
