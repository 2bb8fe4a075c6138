"""The benchmarks: `python -m bench [PART ...]`. They use the tests' rigs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
