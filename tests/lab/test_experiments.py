"""Each classic effect, and a control that removes it, from the experiments' own functions."""

import numpy as np
import pytest

from experiments import attention, birdsong, end_stopping, smoothness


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
    intact, cut = (
        end_stopping.responses(lesions).values[:, -1] for lesions in ((), end_stopping.NO_FEEDBACK)
    )
    assert end_stopping.LENGTHS[intact.argmax()] == 3
    assert end_stopping.end_stopping(intact) > 0.9
    assert end_stopping.end_stopping(cut) < 0.01
    assert cut[-1] > intact.max()
