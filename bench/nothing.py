"""A transform that hands its input back."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "python"))

from lanceflow_transform import serve

serve(lambda batch: {"copy": batch["id"]})
