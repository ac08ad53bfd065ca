"""The main job from a fresh install: python -m benchmarks.installs wheel|git PYTHON

It runs outside the checkout with no C compiler on the path, twice at once on an empty cache, from a package
that cannot be written to.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1].resolve()
# Root can write anywhere, unless it gives that up.
UNPRIVILEGED = ["/usr/bin/setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

source, python = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    programs, requirement = folder / "venv" / "bin", f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([programs / "pip", "wheel", "-q", "--no-deps", "-w", folder, CHECKOUT], check=True)
        requirement = str(next(folder.glob("*.whl")))
    subprocess.run([programs / "pip", "install", "-q", "--only-binary", "brian2,numba", requirement], check=True)
    subprocess.run(["chmod", "-R", "a+rX,a-w", folder / "venv"], check=True)
    jobs = [
        subprocess.Popen(
            [*UNPRIVILEGED, programs / "pcsim", "compare", "convolution", "--lookahead", "3", "--out", name],
            cwd=folder,
            env={"PATH": str(programs), "HOME": scratch, "OPENBLAS_NUM_THREADS": "1"},
        )
        for name in ("one", "two")
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    assert all((folder / name / "report.html").stat().st_size for name in ("one", "two"))
    assert not list((folder / "venv").rglob("*.nbc")), "it wrote into the package"
    subprocess.run(["chmod", "-R", "u+w", folder / "venv"], check=True)
print(f"The main job ran from a {source} install under {python}.")
