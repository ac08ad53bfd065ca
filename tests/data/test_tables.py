"""Text files as people save them give the clean values, or an error that names the line."""

import bz2
import gzip
import lzma
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pcsim
from pcsim.data.table import read_table
from pcsim.data.trials import as_trials

CLEAN = "t,left,right,drive\n0,1.25,-2.5,3\n0.5,,1520.5,4\n2,0.001,7,5\n"
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces": CLEAN.replace(",", ", "),
    "title": "Flight 3,,,\nRate,120\n\n" + CLEAN,
    "comments": "# by me, today, here, again, twice\n" + CLEAN.replace("\n2,", "\n# gust\n2,"),
    "rows commented out": CLEAN.replace("\n2,", "\n# 1,9,9,9\n#\n####\n  # 1.7,9,9,9\n## gust\n2,"),
    "comments above the header": "#rate=120\n#1,2,3,4\n" + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "no header, below a comment": "# made today\n" + CLEAN.partition("\n")[2].replace(",", ";"),
    "EyeLink's missing value": CLEAN.replace(",,", ",   .,"),
    "PsychoPy's missing value": CLEAN.replace(",,", ",None,"),
    "decimal commas and a minus sign": CLEAN.replace(",", ";").replace(".", ",").replace("-", "\N{MINUS SIGN}"),
    "savetxt": "# " + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2,", "\n\n,,,\n  \n2,") + ",,,\n\n",
    "letter case": CLEAN.replace("t,left,right", "T,Left , RIGHT"),
    "trailing separators": CLEAN.replace("\n", ",,,\n"),
    "trailing separators below the header": CLEAN.replace(",3\n", ",3,,,,\n"),
    "index column": ",t,left,right,drive\n0,0,1.25,-2.5,3\n1,0.5,NaN,1520.5,4\n2,2,1e-3,7,5",
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "spreadsheet's missing value": CLEAN.replace(",,", ",#N/A,"),
}
WRONG = {
    r"line 4 .*comes after 0.5": CLEAN.replace("\n2,", "\n0.25,"),
    r"line 4 .*0.5 is repeated": CLEAN.replace("\n2,", "\n0.5,"),
    r"line 3 .*the time is missing": CLEAN.replace("\n0.5,", "\n,"),
    r"line 6 .*\"right\": 'n/k' is not a number": "Title\n\n" + CLEAN.replace(",7,", ",n/k,"),
    r"line 3 .*'#DIV/0!' is not a number": CLEAN.replace("\n0.5,", "\n#DIV/0!,"),
    r"line 2 .*\"left\": it is infinite": CLEAN.replace("1.25", "inf"),
    r"line 3 .*\"drive\": a known input is missing": CLEAN.replace(",4\n", ",\n"),
    r"line 2: it has more cells": CLEAN.replace("1.25", "1,25"),
    r"line 4: it has more cells": CLEAN.replace("0.001", "0,0,0,1"),
    r'line 3: the mark in "1.520"': "t;left;right;drive\n0;1;2;3\n1;963,5;1.520;4\n",
    r'line 2: the mark in "1,520"': "t\tleft\tright\tdrive\n0\t1\t1,520\t3\n",
    r'no column "right".*Did you mean "rigth"': CLEAN.replace("right", "rigth"),
    r"two columns have this name": CLEAN.replace("drive", "drive,left"),
    r"header that numbers the columns": "0,1,2,3\n0.0,1.5,2.5,3.0\n",
    r'no column "left".*it has "column1", "column2"': "1,2\n3,4\n",
    r"no rows": "t,left,right,drive\n",
    r"it is empty": "\n",
    r"Check its quotes": CLEAN.replace("7", '"7'),
}


def saved(folder, text, name="data.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_values(form, timed, tmp_path):
    data = pcsim.read_data(saved(tmp_path, SAVED[form]), timed)
    np.testing.assert_array_equal(data["time"], [0, 0.5, 2])
    np.testing.assert_array_equal(data["y"], [[1.25, -2.5], [np.nan, 1520.5], [0.001, 7]])
    np.testing.assert_array_equal(data["u"], [[3], [4], [5]])


@pytest.mark.parametrize("message", WRONG)
def test_a_fault_is_named_with_its_line(message, timed, tmp_path):
    with pytest.raises(pcsim.DataError, match=f"data.csv.*{message}"):
        pcsim.read_data(saved(tmp_path, WRONG[message]), timed)


def test_text_that_is_not_utf8_is_refused(tmp_path):
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(pcsim.DataError, match="not UTF-8"):
        read_table(tmp_path / "wide.csv")


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("pcsim.support.limits.TABLE_BYTES", 10)
    with pytest.raises(pcsim.DataError, match="limit of 10 bytes"):
        read_table(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(("ending", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text_loads_unless_cut_short_or_too_long(ending, library, timed, tmp_path, monkeypatch):
    path, packed = tmp_path / f"data.csv.{ending}", library.compress((CLEAN + "\n" * 1000).encode())
    path.write_bytes(packed[:-12])
    with pytest.raises(pcsim.DataError, match="ended before"):
        pcsim.read_data(path, timed)
    path.write_bytes(packed)
    assert pcsim.read_data(path, timed)["u"].values.tolist() == [[3], [4], [5]]
    monkeypatch.setattr("pcsim.support.limits.TABLE_BYTES", 500)
    with pytest.raises(pcsim.DataError, match="limit of 500 bytes"):
        pcsim.read_data(path, timed)


@pytest.mark.parametrize(
    ("text", "values"),
    [("1\n0\n0\n1\n", [1, 0, 0, 1]), ("0\n0.5\n1\n", [0, 0.5, 1]), ("n/a\n2\n", [np.nan, 2]), ("   1.0e+00\n", [1])],
)
def test_a_column_with_no_header_keeps_its_first_row(text, values, tmp_path):
    model = pcsim.load_model("nile").updated({"time": None, "dt": 1})
    np.testing.assert_array_equal(pcsim.read_data(saved(tmp_path, text, "u.txt"), model)["volume"].T, [values])


def test_a_sample_that_spells_the_models_columns_is_no_header(tmp_path):
    assert read_table(saved(tmp_path, "5,6\n0,1\n7,8\n"), ["0", "1"])["0"].tolist() == [5, 0, 7]


def test_columns_with_no_header_go_by_number_or_by_the_bids_sidecar(stepped, tmp_path):
    path = tmp_path / "sub-01_physio.tsv.gz"
    path.write_bytes(gzip.compress(b"1\t2\t3\n4\t5\t6\n"))
    assert pcsim.read_data(path, stepped)["y"].values.tolist() == [[1, 2], [4, 5]]
    numbered = {"y": ["column3", "column2"], "u": "column1"}
    assert pcsim.read_data(path, stepped, numbered)["y"].values.tolist() == [[3, 2], [6, 5]]
    saved(tmp_path, '{"Columns": ["drive", "right", "left"]}', "sub-01_physio.json")
    assert pcsim.read_data(path, stepped)["y"].values.tolist() == [[3, 2], [6, 5]]
    saved(tmp_path, '{"Columns": ["trigger", "drive", "right", "left"]}', "sub-01_physio.json")
    with pytest.raises(pcsim.DataError, match='3 "Columns"'):
        pcsim.read_data(path, stepped)


def test_text_may_come_from_a_pipe(timed):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(CLEAN)
    with open(reading):
        assert pcsim.read_data(f"/dev/fd/{reading}", timed)["u"].values.ravel().tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.edf", ".edf files.*MNE"),
        ("a.nii.gz", ".nii.gz files"),
        ("a.xlsx", ".xlsx files.*CSV"),
        ("a.mat.gz", ".mat.gz files. Unpack"),
        ("a.asc", "EyeLink's ASC"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, message, timed, tmp_path):
    with pytest.raises(pcsim.DataError, match=f"does not read {message}"):
        pcsim.read_data(saved(tmp_path, "** CONVERTED FROM a.edf\n", name), timed)


def test_columns_aligned_with_spaces_are_read(tmp_path):
    table = read_table(saved(tmp_path, "  a    b\n 1.5   2\n-3    40\n", "data.txt"))
    assert table.to_dict("list") == {"a": [1.5, -3], "b": [2, 40]}


def test_symbols_stay_text_below_a_title(tmp_path):
    table = read_table(saved(tmp_path, "Geyser,\n\nkind,wait\nlong,80\nshort,71\n"))
    assert table.to_dict("list") == {"kind": ["long", "short"], "wait": [80, 71]}
    assert list(table.index) == [4, 5]


def test_an_empty_row_is_a_missing_sample_when_rows_are_the_clock(tmp_path):
    model = pcsim.load_model("nile").updated({"time": None, "dt": 1})
    for text in ("volume\n1\n\n3\n\n", "volume,other\n1,0\n,\n\n3,0\n,\n"):
        np.testing.assert_array_equal(as_trials(model, saved(tmp_path, text))[0].observed.T, [[1, np.nan, 3]])


@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        (["2024-02-28", "2024-03-01 12:00"], "day", [0, 2.5]),
        (["2024-03-31T00:00+01:00", "2024-03-31T04:00+02:00"], "h", [0, 3]),
        (["01/02/2024", "13/02/2024"], "day", [0, 12]),
        (["02/01/2024", "02/13/2024"], "day", [0, 12]),
        (["1 Feb 2024", "2 Feb 2024"], "h", [0, 24]),
        (["1871-01-01", "1873-01-01"], "year", [0, 2]),
        (["2023-01", "2023-03"], "month", [0, 2]),
        (["10:00:00.25", "10:01:00"], "s", [0, 59.75]),
    ],
)
def test_dates_count_from_the_first_in_a_stated_unit(cells, unit, expected, tmp_path):
    path, model = saved(tmp_path, "year,volume\n{},1\n{},2\n".format(*cells)), pcsim.load_model("nile")
    with pytest.raises(pcsim.DataError, match="unit of time is not known"):
        pcsim.read_data(path, model)
    np.testing.assert_array_equal(pcsim.read_data(path, model, time_unit=unit)["time"], expected)


def test_dates_that_read_both_ways_are_refused(tmp_path):
    path = saved(tmp_path, "year,volume\n01/01/2024,1\n01/02/2024,2\n")
    with pytest.raises(pcsim.DataError, match="line 3.*day or the month first"):
        pcsim.read_data(path, pcsim.load_model("nile"), time_unit="day")


@given(st.text('tleftrigh,;\t\n\r"#.019 -e\0', max_size=60))
def test_any_text_gives_data_or_a_data_error(tmp_path_factory, timed, text):
    path = saved(tmp_path_factory.getbasetemp(), CLEAN + text)
    try:
        data = pcsim.read_data(path, timed)
    except pcsim.DataError as problem:
        assert "data.csv" in str(problem)
    else:
        np.testing.assert_array_equal(data["u"][:3].T, [[3, 4, 5]])


def test_a_model_file_may_hold_no_break_spaces(tmp_path):
    text = pcsim.load_model("nile").to_toml().replace(" ", "\N{NO-BREAK SPACE}")
    assert pcsim.load_model(saved(tmp_path, text, "nile.toml")).time == "year"


def test_every_shared_recording_loads_as_it_is(shared):
    paths = [path for path in sorted(shared.glob("data/*/*.csv")) if "_gt_" not in path.name]
    assert len(paths) >= 17
    for path in paths:
        header, *rows = [line for line in path.read_text().splitlines() if line.strip() and line[0] != "#"]
        columns = [name.strip(' "') for name in header.rstrip(",").split(",")]
        model = pcsim.Model(equations="y = 0", variables={"y": {"columns": columns, "noise": 1}})
        expected = np.genfromtxt(rows, delimiter=",")[:, : len(columns)]
        np.testing.assert_array_equal(pcsim.read_data(path, model)["y"], expected, err_msg=path.name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t left right drive\n0 1 2 3\n1   2 3\n", "line 3: it has too few cells"),
        ("t;left;right;drive\n0.5;1,520;980.5;3\n", "line 2: the mark"),
        ("t,left,right,drive\n10:30,1,2,3\n", "line 2.*no date or time"),
    ],
)
def test_what_reads_two_ways_is_refused(timed, tmp_path, text, message):
    (tmp_path / "data.txt").write_text(text)
    with pytest.raises(pcsim.DataError, match=message):
        as_trials(timed, tmp_path / "data.txt")


def test_the_header_settles_which_mark_separates(tmp_path):
    (tmp_path / "data.csv").write_text("t,y,note\n0,1,a;b\n1,2,c;d\n")
    assert read_table(tmp_path / "data.csv", ["t", "y"])["y"].tolist() == [1, 2]


@pytest.mark.parametrize("row", ["#blue,6", "#2,6", "#ff0000,6", "#gust", "#,6", '# ends a cell",6'])
def test_a_line_that_may_be_a_row_or_a_comment_is_refused(row, tmp_path):
    with pytest.raises(pcsim.DataError, match="line 3: it starts with #.*space after the #.*quotes"):
        read_table(saved(tmp_path, f"id,y\nred,5\n{row}\n"), ["y"])


def test_a_table_of_comments_alone_says_so(tmp_path):
    with pytest.raises(pcsim.DataError, match="no rows.*start with # are comments"):
        read_table(saved(tmp_path, "id,y\n# 1,5\n# 2,6\n"), ["y"])


def test_a_quoted_label_may_start_with_a_hash(timed, tmp_path):
    text = 'trial,t,left,right,drive\n"#1",0,1,2,3\n"#1",1,4,5,6\n"#2",0,7,8,9\n'
    data = pcsim.read_data(saved(tmp_path, text), timed)
    assert data["trial"].values.tolist() == ["#1", "#2"]
    np.testing.assert_array_equal(data["y"][0], [[1, 2], [7, 8]])
