import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pcsim
from pcsim import plot
from pcsim.cli import main


def test_it_lists_every_synapse_and_scores_unseen_data(awake, slept, day):
    unseen = day(7, bins=50)
    audit = pcsim.audit(slept, unseen, observe=10)
    table = pd.DataFrame(audit.columns()).set_index("entry")
    assert table["fate"].value_counts().to_dict() == {"kept": 6, "pruned": 6, "learnt": 4}
    assert table.loc["A[0,2]", "before"] == awake.mean["A"][0, 2]
    assert table.loc["A[0,2]", "evidence"] < 0 < table.loc["A[1,0]", "evidence"]
    assert table.loc["A[1,0]", "5%"] < 0.5 < table.loc["A[1,0]", "95%"]
    assert audit.candidates == (12, 6) and "Held-out" in repr(audit)
    exact = [-pcsim.infer(each.model, unseen, "reference").surprise[10:].mean() for each in (awake, slept)]
    np.testing.assert_allclose(audit.held_out, exact, atol=1e-5)
    with pytest.raises(pcsim.DataError, match="no output to score"):
        pcsim.audit(slept, unseen, observe=50)


def test_saved_results_learn_on_as_they_would_have(awake, slept, day, tmp_path):
    awake.save(tmp_path / "awake.nc")
    slept.save(tmp_path / "slept.nc")
    woken, rested = (pcsim.load_result(tmp_path / f"{name}.nc") for name in ("awake", "slept"))
    assert woken.history.equals(awake.history) and woken.errors.equals(awake.errors)
    assert repr(pcsim.audit(rested)) == repr(pcsim.audit(slept))
    more = day(3, bins=40)
    np.testing.assert_array_equal(pcsim.wake(rested, more).vector, pcsim.wake(slept, more).vector)


def test_the_plots_show_what_was_learnt(awake, slept):
    np.testing.assert_array_equal(plot.weight_matrix(slept).images[0].get_array().mask, ~slept.kept["A"])
    assert sum(text.get_text() == "" for text in plot.network(slept).texts) == 6  # the arrows
    np.testing.assert_array_equal(plot.weight_history(awake).lines[1].get_ydata(), awake.history["A"][:, 0, 1])
    assert [len(line.get_xdata()) for line in plot.synapse_evidence(slept).lines[:2]] == [6, 6]
    for draw, wrong in ((plot.weight_history, slept), (plot.synapse_evidence, awake), (plot.network, [[1, 2]])):
        with pytest.raises(pcsim.InputError):
            draw(wrong)
    plt.close("all")


def test_the_command_writes_the_learnt_model_and_its_report(network, day, chain, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    network.save("network.toml")
    pd.DataFrame(day(0)["y"].values, columns=list("abcd")).to_csv("day.csv", index=False)
    assert main(["learn", "network.toml", "day.csv", "--sleep", "--out", "slept"]) == 0
    assert "held-out log probability" in capsys.readouterr().out
    np.testing.assert_array_equal(pcsim.load_model("slept/learnt.toml").parameters["A"].value != 0, chain != 0)
    assert (pd.read_csv("slept/learnt.csv")["fate"] == "pruned").sum() == 6
    assert "Grey is no synapse" in (tmp_path / "slept" / "report.html").read_text(encoding="utf-8")
    assert main(["learn", "network.toml", "day.csv", "--solver", "reference", "--out", "dense"]) == 0
    assert pcsim.load_result("dense/learnt.nc").kept["A"].all()
    assert main(["plot", "slept/learnt.nc"]) == 0 and plt.imread("slept/learnt.png").std() > 0
    assert main(["learn", "network.toml", "day.csv", "--test", "day.csv"]) == 1
    assert "without --sleep" in capsys.readouterr().err
