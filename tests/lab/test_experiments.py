"""Each classic effect, and a control that removes it, from the experiments' own functions."""

import numpy as np
import pytest

import pcsim
from experiments import attention, birdsong, end_stopping, oddball, omission, price_of_biology, smoothness


@pytest.mark.parametrize("variable", ["sight", "sound", "place"])
def test_precision_pulls_the_percept_towards_its_source_as_the_reference_does(variable):
    source = {"sight": attention.SEEN, "sound": attention.HEARD, "place": 0}[variable]
    percepts = np.array([attention.percept([variable], factor) for factor in (1 / 16, 1, 16)])
    assert (np.diff(np.abs(percepts - source)) < -0.5).all()
    assert percepts[2] == pytest.approx(attention.percept([variable], 16, solver="reference"), abs=1e-6)


def test_scaling_every_precision_alike_leaves_the_percept_where_it_was():
    assert attention.percept(attention.LEVELS, 16) == pytest.approx(attention.percept([], 1), abs=1e-6)


def test_generalised_coordinates_beat_a_tuned_kalman_filter_only_when_noise_is_smooth():
    exact, circuit, kalman = smoothness.contest("spring", 2, lookahead=0, samples=200)
    assert circuit < 1.05 * exact < kalman / 3
    _, circuit, kalman = smoothness.contest("spring", 1 / 8, lookahead=0, samples=200)
    assert circuit == pytest.approx(kalman, rel=0.02)


def test_a_hierarchy_locks_on_to_a_song_unless_errors_cannot_ascend():
    song, heard = birdsong.listen(64)
    assert birdsong.error(song, heard, "control")[0] > 10
    assert birdsong.settled_error(song, heard, "control") < 1
    assert birdsong.settled_error(*birdsong.listen(64, interventions=birdsong.NO_ASCENT), "control") > 4


def test_end_stopping_is_lost_when_feedback_is_cut():
    intact, cut = (end_stopping.responses(lesions).values[:, -1] for lesions in ((), end_stopping.NO_FEEDBACK))
    assert end_stopping.LENGTHS[intact.argmax()] == 3
    assert end_stopping.end_stopping(intact) > 0.9
    assert end_stopping.end_stopping(cut) < 0.01
    assert cut[-1] > intact.max()


@pytest.mark.parametrize("spiking", [False, True])
def test_repetition_suppression_and_the_mismatch_response_need_forgetting(spiking):
    def measured(forgets):
        effects = oddball.effects(oddball.listen(37, spiking, forgets))
        return [effects[by]["mean"].values for by in ("repetition", "deviance", "standards")]

    repetition, deviance, standards = measured(forgets=True)
    assert (np.diff(repetition[[0, 1, 3, 7]]) < 0).all()
    assert (np.diff(deviance) > 0).all()
    assert 0 < standards[0] < min(standards[1:]) and standards[-1] > 1.5 * standards[0]

    flat, _, mismatch = measured(forgets=False)
    assert abs(flat[0] - flat[3]) < 0.4 * (repetition[0] - repetition[3])
    assert abs(mismatch.mean()) < 0.3 * standards.mean()


def test_silence_evokes_errors_at_both_levels_and_missing_samples_evoke_none():
    heard, events = omission.listen([32, 41])
    for population, least in (("song.error", 10), ("fast.error", 5), ("slow.error", 5)):
        peak = omission.peaks(heard, events, population, signal="units")
        assert (peak["silence"] > least * peak["intact"]).all()
        assert (peak["missing"] <= (population != "song.error") * peak["intact"]).all()


def test_sensory_error_neurons_burst_at_silence_and_not_at_missing_samples():
    peak = omission.peaks(*omission.listen([32], solver="spiking"), "song.error", signal="spikes", bin_ms=200)
    assert peak["silence"] > 10 * peak["intact"]
    assert peak["missing"] < 1.5 * peak["intact"]  # both are the neurons' idling, to within its noise


def test_each_step_towards_biology_costs_accuracy():
    model = price_of_biology.MODEL
    tables = price_of_biology.prices(model, pcsim.simulate(model, np.arange(80), seed=0))
    gap, price = ({name: table[key]["v"] for name, table in tables.items()} for key in ("gap", "price"))
    assert gap["sampled"] < gap["continuous"] < gap["local"]
    assert gap["1000 neurons"] < gap["100 neurons"]
    assert price["sampled"] < 1.03 and price["local"] > 1.2


def test_with_nothing_to_track_every_rate_scheme_is_exact():
    model, schemes = (end_stopping.MODEL, {name: {"scheme": name} for name in ("sampled", "continuous", "local")})
    tables = price_of_biology.prices(model, pcsim.simulate(model, 10), schemes, lookahead=0)
    assert max(table["gap"].max() for table in tables.values()) < 1e-3
