"""A spreadsheet's closing totals are never taken for a sample."""

import pytest

import pcsim

MODEL = pcsim.Model(equations="y = 0", variables={"y": {"columns": ["y"], "noise": 1}})


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL", "mean:"])
def test_totals_under_an_unused_label_column_are_refused(tmp_path, label):
    (path := tmp_path / "sheet.csv").write_text(f"name,y\na,1\nb,2\n{label},3\n")
    with pytest.raises(pcsim.DataError, match=r"line 4: .* looks like a summary"):
        pcsim.read_data(path, MODEL)


def test_a_label_that_recurs_is_data(tmp_path):
    (path := tmp_path / "sheet.csv").write_text("kind,y\npart,1\ntotal,2\npart,3\ntotal,4\n")
    assert pcsim.read_data(path, MODEL)["y"].values.ravel().tolist() == [1, 2, 3, 4]
