"""The code blocks of docs/nvflare.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEYS, SETTINGS, RESOURCES, POLICY, JOB = re.findall(
    r"```\w+\n(.*?)```", (ROOT / "docs/nvflare.md").read_text(), re.DOTALL
)


def environment():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}


def shell(commands, folder):
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=environment(), check=True)
