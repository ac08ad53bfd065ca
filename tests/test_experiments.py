"""Every experiment runs with no arguments from an empty folder, and is in the gallery."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted((ROOT / "experiments").glob("[!_]*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_it_prints_its_numbers_and_writes_its_figure(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.syspath_prepend(script.parent)
    runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    assert any(character.isdigit() for character in capsys.readouterr().out)
    assert plt.imread(tmp_path / f"{script.stem}.png").std() > 0


def test_the_gallery_shows_them_all():
    gallery = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    assert [script.stem for script in SCRIPTS if f"(figures/{script.stem}.png)" not in gallery] == []
