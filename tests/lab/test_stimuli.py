import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pcsim
from pcsim import lab


@given(st.integers(1, 40), st.integers(0, 1000))
def test_a_roving_sequence_is_labelled_as_its_tones_imply(trains, seed):
    events = lab.roving(trains, repeats=(1, 2, 5), deviances=(0.5, 3), span=(2, 9), seed=seed)
    rows, run = list(events.itertuples()), 1
    assert events["tone"].between(2, 9).all()
    assert (events["repetition"] == 1).sum() == trains
    for before, now in zip(rows, rows[1:]):
        changed = now.tone != before.tone
        assert (now.condition == "deviant") == changed
        assert (before.condition == "standard") == (changed and run > 1)
        if changed:
            assert (now.deviance, now.standards) == (abs(now.tone - before.tone), run)
        if before.condition == "standard":
            assert (before.deviance, before.standards) == (now.deviance, now.standards)
        run = 1 if changed else run + 1
        assert now.repetition == run


def test_roving_balances_deviance_against_the_number_of_standards():
    deviants = lab.roving(28).query("condition == 'deviant'")
    assert deviants.groupby(["deviance", "standards"]).size().tolist() == [3] * 9


def test_an_oddball_sequence_has_its_share_of_deviants_and_counts_standards():
    events = lab.oddball(200, 0.15, tones=(3, 7), seed=1)
    assert events.groupby(["condition", "tone"]).size().to_dict() == {("deviant", 7): 30, ("standard", 3): 170}
    run = 0
    for event in events.itertuples():
        assert event.standards == run
        run = 0 if event.condition == "deviant" else run + 1


def test_a_train_plays_each_pattern_under_the_envelope():
    train = lab.train(["heard", "omitted", "heard"], [[1, 2], [0, 0], [3, 4]], [0.5, 0], dt=0.1)
    np.testing.assert_array_equal(train.signal, [[0.5, 1], [0, 0], [0, 0], [0, 0], [1.5, 2], [0, 0]])
    np.testing.assert_allclose(train.events["time"], [0, 0.2, 0.4])
    np.testing.assert_array_equal(train.envelope, [0.5, 0] * 3)
    assert lab.train(range(500), np.zeros(500), [1] * 20, noise=2).signal.std() == pytest.approx(2, rel=0.03)
    np.testing.assert_allclose(lab.tuning([1], 3, 2), np.exp([[-1 / 8, 0, -1 / 8]]))


def test_an_omission_is_observed_and_a_dropped_sample_is_missing():
    data = {"time": np.arange(5) * 0.1, "y": np.ones(5)}  # 3 * 0.1 is a little over 0.3
    np.testing.assert_array_equal(lab.omit(data, "y", start=0.1, stop=0.3)["y"], [1, 0, 0, 1, 1])
    np.testing.assert_array_equal(lab.drop(data, "y", start=0.3)["y"], [1, 1, 1, np.nan, np.nan])
    assert data["y"].all()

    model = pcsim.load_model("spring")
    trials = pcsim.read_data([pcsim.simulate(model, np.arange(length)) for length in (4, 6)], model)
    silent = lab.omit(trials, "y", start=3)["y"].values[..., 0]
    np.testing.assert_array_equal(silent[3:], [[0, 0], [np.nan, 0], [np.nan, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.roving(5, deviances=[9]), "half the span"),
        (lambda: lab.roving(5, repeats=[0]), "repeats"),
        (lambda: lab.roving(10**9), "trains"),
        (lambda: lab.oddball(10, 2), "probability"),
        (lambda: lab.train(["a"], [1, 2], [1]), "2, for 1 events"),
        (lambda: lab.train(["a"], [np.nan], [1]), "finite"),
        (lambda: lab.omit({"time": [0, 1], "song": [1, 1]}, "sng"), 'Did you mean "song"'),
        (lambda: lab.omit({"time": [0, 1], "y": [1, 1]}, "y", start=5), "no sample"),
        (lambda: lab.drop("song.csv", "y"), "read_data"),
    ],
)
def test_bad_stimuli_are_refused(call, message):
    with pytest.raises(pcsim.InputError, match=message):
        call()


def test_gaps_fall_on_the_samples_meant_however_the_data_are_held():
    single = {"time": np.float32([100, 100.1, 100.2]), "y": np.ma.array([1, 2, 3], mask=[0, 0, 1])}
    np.testing.assert_array_equal(lab.omit(single, "y", start=100.1, stop=100.2)["y"], [1, 0, np.nan])
    stacked = {"time": [0, 1, 2] * 2, "y": np.ones(6)}
    assert lab.omit(stacked, "y", start=1, stop=2)["y"].tolist() == [1, 0, 1] * 2
    sideways = xr.Dataset({"y": (("channel", "time"), np.ones((2, 2)))}, {"time": [0, 1]})
    assert lab.omit(sideways, "y", start=1)["y"].values.tolist() == [[1, 0], [1, 0]]
