"""Times every feature beside its peer, each topic in a process of its own: python -m benchmarks [TOPIC ...]"""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
topics = sys.argv[1:] or [path.stem.removeprefix("speed_") for path in sorted(FOLDER.glob("speed_*.py"))]
failed = []
for topic in topics:
    print(f"\n{topic}", flush=True)
    command = [sys.executable, "-u", "-m", f"benchmarks.speed_{topic}"]
    if subprocess.run(command, cwd=FOLDER.parent, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}).returncode:
        failed.append(topic)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
