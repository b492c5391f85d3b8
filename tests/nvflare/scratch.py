"""What the simulation and the deployment share."""

import os
import shutil
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import torch

from tests.nvflare.manual import ROOT, environment


@contextmanager
def copy_of_example():
    """Work in a new folder, which is kept for its logs if a check fails."""
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("NVFlare listens on every interface; `make` gives it a network of its own")
    scratch = tempfile.mkdtemp(prefix="secagg-nvflare-")
    print(f"working in {scratch}", flush=True)
    shutil.copytree(ROOT / "examples/nvflare", scratch, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("meter.py"), scratch)
    os.environ.update(environment(), XDG_STATE_HOME=f"{scratch}/state")
    sys.path.insert(0, scratch)
    torch.manual_seed(0)
    with chdir(scratch):
        yield
    shutil.rmtree(scratch)


def script_with(name, line):
    """Write the example's script, with one more line between training and sending."""
    text = Path("client.py").read_text().replace("    meta = ", f"    {line}\n    meta = ")
    Path(name).write_text(f"import os, time\n{text}")
    return name


def difference(folders, file="FL_global_model.pt"):
    """The largest, as a share of its tensor's largest value."""
    plain, secure = (torch.load(folder / file)["model"] for folder in folders)
    assert plain.keys() == secure.keys()
    return max(float((x - secure[name]).abs().max() / x.abs().max()) for name, x in plain.items())
