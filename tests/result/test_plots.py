import matplotlib.pyplot as plt
import numpy as np
import pytest

import pcsim
from pcsim import plot
from pcsim.plot.hierarchy import heights


@pytest.fixture(autouse=True)
def style_is_left_alone():
    plt.figure()  # settles the backend
    before = dict(plt.rcParams)
    yield
    assert dict(plt.rcParams) == before
    plt.close("all")


def test_estimates_lie_over_the_references_band(made):
    time = np.array([1.0, 2, 4])
    given = plt.subplots()[1]
    data = {"time": time, "y": time, "u": time, "x": np.outer(time, [5, 6])}
    assert plot.estimates(made(time, shift=1), "x", made(time), data, channel=1, ax=given) is given
    lines = {line.get_label(): line.get_ydata().tolist() for line in given.lines}
    assert lines["sampled"] == [3, 9, 33] and lines["truth"] == [6, 12, 24]
    band = given.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((2 - 3.29, 32 + 3.29), abs=0.001)
    assert (given.get_xlabel(), given.get_ylabel()) == ("Time", "x[1]")


def test_gaps_are_in_the_references_sd(made):
    assert plot.gaps(made([1.0, 2], shift=-3), made([1.0, 2]), "v").lines[-1].get_ydata().tolist() == [-1.5] * 2


def test_traces_cover_the_chosen_samples_of_the_chosen_trial(made):
    result = made([1.0], [1.0, 2, 4])
    (line,) = plot.errors(result, trial=1, samples=slice(1, 2)).lines
    assert line.get_xydata().tolist() == [[0.3, -3], [0.4, -4], [0.5, -5]]
    assert plot.free_energy(result, trial=1).lines[0].get_ydata().tolist() == [2, 3, 5]


def test_levels_have_a_row_each_with_the_senses_last(made):
    panels = plot.levels(made([1.0, 2]))
    assert [[len(ax.lines) for ax in row] for row in panels] == [[2, 0], [0, 1]]


def test_the_drawing_puts_each_population_at_its_level(made):
    ax = plot.circuit(made([1.0]))
    ax.figure.canvas.draw()
    height = {text.get_text().split("\n")[0]: text.get_position()[1] for text in ax.texts if text.get_text()}
    assert height["y.error"] == height["y.prediction"] < height["x.prediction"] < height["v.error"]
    assert r"\$clock\$" in height
    assert sum(not text.get_text() for text in ax.texts) == 2  # arrows


def test_a_variables_dendrites_share_a_box(made):
    result = made([1.0])
    branches = [{"name": name, "size": 2, "role": "dendrite", "variable": "x"} for name in ("sin", "cos")]
    links = [{"source": "sin", "target": "cos", "synapses": 2}]
    result.facts["wiring"] = {"populations": branches, "projections": links}
    assert [text.get_text() for text in plot.circuit(result).texts] == ["x dendrites\n4 units ↻"]


def test_a_level_is_above_all_it_drives_and_shared_within_a_loop():
    model = pcsim.Model(
        equations="da/dt = b\ndb/dt = v - a\nv = w\nw = 0\ny = a + w",
        dt=1,
        variables={name: {"noise": 1} for name in "abvw"} | {"y": {"columns": "y", "noise": 1}},
    )
    assert heights(model) == {"w": 3, "v": 2, "a": 1, "b": 1, "y": 0}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"variable": "z"}, 'no "z"'),
        ({"channel": 2}, "no channel 2"),
        ({"trial": 5}, 'no "5"'),
        ({"samples": slice(9, 12)}, "none is chosen"),
    ],
)
def test_a_wrong_choice_is_named(choice, message, made):
    with pytest.raises(pcsim.InputError, match=message):
        plot.estimates(made([1.0, 2]), **choice)
