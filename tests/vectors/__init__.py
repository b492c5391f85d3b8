"""Test vectors. docs/specification.md describes the files, and generate.py writes them."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="ascii"))
