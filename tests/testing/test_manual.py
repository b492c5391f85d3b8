"""The code in docs/testing.md runs as printed."""

import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "testing.md"


def test_the_manuals_tests_pass():
    names = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S)), names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert len(tests) == 7
    for test in [*tests, names["TestMyStorage"]().runTest]:
        test()
