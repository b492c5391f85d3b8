"""python -m fuzz TARGET CORPUS [libFuzzer options]

Give a file in place of the CORPUS folder to replay one finding.
"""

import hashlib
import importlib
import logging
import resource
import sys
from pathlib import Path

import atheris

TARGETS = ["messages", "series", "saved_clients", "saved_members", "tunings", "identities"]
TARGETS += ["committee", "proved", "saved_committee_members"]
OPTIONS = ["-max_len=4096", "-len_control=20", "-rss_limit_mb=512", "-timeout=20"]
SPARE_BYTES = 256 * 2**20

if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nTARGET is one of: {', '.join(TARGETS)}.")
program, name, corpus, *options = sys.argv

# A member logs each unusable input, and the scenes have some.
logging.disable()

# atheris leaks the result of each comparison of arrays, and the planner makes hundreds in a call.
with atheris.instrument_imports(include=["secagg"], exclude=["secagg.protocol.planner"]):
    target = importlib.import_module(f"fuzz.{name}")

if not Path(corpus).is_file():
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for seed in target.seeds():
        Path(corpus, hashlib.sha256(seed).hexdigest()).write_bytes(seed)

# Inputs are short, so only a declared size can ask for this much. libFuzzer's -malloc_limit_mb
# needs a sanitizer, and its RSS limit misses memory that is never touched.
mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)

findings = f"-artifact_prefix={Path(corpus).parent / name}-"
atheris.Setup([program, *OPTIONS, findings, "-print_final_stats=1", *options, corpus], target.check)
atheris.Fuzz()
