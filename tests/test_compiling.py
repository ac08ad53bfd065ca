"""Cached kernels never outlive the source that they were compiled from."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    "__init__": "",
    "constants": "SCALE = 2\n",
    "inner": "from pcsim.support.compiling import compiled\nfrom toy import constants\n"
    "@compiled()\ndef scaled(x):\n    return constants.SCALE * x\n",
    "outer": "from pcsim.support.compiling import compiled\nfrom toy.inner import (\n    scaled,\n)\n"
    "@compiled()\ndef shifted(x):\n    return scaled(x) + 1\n",
    "unrelated": "",
}


def test_a_kernel_is_compiled_again_only_when_what_it_reaches_is_edited(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    for name, text in SOURCES.items():
        (package / f"{name}.py").write_text(text)

    def answer_and_cache_hits():
        program = "from toy.outer import shifted; print(shifted(10), len(shifted.stats.cache_hits))"
        environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run([sys.executable, "-Bc", program], cwd=tmp_path, env=environment, capture_output=True)
        assert not done.returncode, done.stderr
        return tuple(map(int, done.stdout.split()))

    assert answer_and_cache_hits() == (21, 0)
    (package / "unrelated.py").write_text("CHANGED = True\n")
    assert answer_and_cache_hits() == (21, 1)
    (package / "inner.py").write_text(SOURCES["inner"].replace("* x", "+ x"))
    assert answer_and_cache_hits() == (13, 0)
    (package / "constants.py").write_text("SCALE = 5\n")
    assert answer_and_cache_hits() == (16, 0)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2  # earlier builds are removed


def test_no_kernel_uses_numbas_own_cache():
    assert not [path for path in (ROOT / "pcsim").rglob("*.py") if "cache=True" in path.read_text("utf-8")]
