"""Redraws the gallery: python docs/redraw.py [EXPERIMENT ...]"""

import subprocess
import sys
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent
EXPERIMENTS, FIGURES = DOCS.parent / "experiments", DOCS / "figures"

FIGURES.mkdir(exist_ok=True)
for name in sys.argv[1:] or [script.stem for script in sorted(EXPERIMENTS.glob("*.py"))]:
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, EXPERIMENTS / f"{name}.py"], cwd=FIGURES, check=True)
    picture = Image.open(FIGURES / f"{name}.png").convert("RGB")
    picture.thumbnail((1400, 1400))
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(FIGURES / f"{name}.png", optimize=True)
