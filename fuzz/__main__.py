"""python -m fuzz TARGET CORPUS [libFuzzer options]

TARGET is a module of this package; the Makefile lists them. Give a file in place of the CORPUS
folder to replay one finding.
"""

import hashlib
import importlib
import logging
import resource
import sys
from pathlib import Path

import atheris

OPTIONS = ["-max_len=4096", "-len_control=20", "-rss_limit_mb=0", "-timeout=20"]
SPARE_BYTES = 256 * 2**20

if len(sys.argv) < 3:
    sys.exit(__doc__)
program, name, corpus, *options = sys.argv

# A member logs each unusable input, and the scenes have some.
logging.disable()

# atheris leaks the result of each comparison of arrays, and the planner makes hundreds in a call.
with atheris.instrument_imports(
    include=["secagg", "fedrec.deployment"], exclude=["secagg.protocol.planner"]
):
    target = importlib.import_module(f"fuzz.{name}")

if not Path(corpus).is_file():
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for seed in target.seeds():
        Path(corpus, hashlib.sha256(seed).hexdigest()).write_bytes(seed)

# Threads and lazy imports take their memory now, before the limit is set.
target.check(next(iter(target.seeds())))


def check_within_memory(data):
    """Inputs are short, so only a size that one declares can use up `SPARE_BYTES`.

    libFuzzer's -malloc_limit_mb needs a sanitizer, and its RSS limit misses memory that is never
    touched. The limit is set for each input, because atheris leaks a little on most of them.
    """
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES, resource.RLIM_INFINITY))
    target.check(data)


findings = f"-artifact_prefix={Path(corpus).parent / name}-"
arguments = [program, *OPTIONS, findings, "-print_final_stats=1", *options, corpus]
atheris.Setup(arguments, check_within_memory)
atheris.Fuzz()
