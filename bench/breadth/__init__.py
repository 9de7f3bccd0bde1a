"""Times every public function beside PyTorch, NumPy and SciPy."""

import sys
from pathlib import Path

# The operation records are the tests'.
sys.path.append(str(Path(__file__).parents[2] / "tests/python"))
