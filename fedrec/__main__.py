"""The `fedrec` command. It is installed with the library, whether or not its extra is."""

import signal
import sys
from importlib.util import find_spec

_EXTRA = (
    *("filelock", "huggingface_hub", "jinja2", "matplotlib", "polars", "py3langid", "randomgen"),
    *("rich", "safetensors", "scipy", "torch", "transformers", "typer"),
)
_DEVICE = "filelock", "httpx", "polars", "rich", "safetensors", "sqlalchemy", "starlette", "typer"


def main() -> None:
    command = sys.argv[1:2]
    extra, needed = ("device", _DEVICE) if command == ["device"] else ("fedrec", _EXTRA)
    if not all(map(find_spec, needed + _DEVICE if command == ["publish"] else needed)):
        sys.exit(f"fedrec needs more packages: pip install '.[{extra}]' in secagg's source folder")
    from fedrec.cli import run

    # As on Ctrl-C, drafts are then removed. Windows has no SIGHUP, and nohup ignores it on purpose.
    for stop in signal.Signals:
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    run()


if __name__ == "__main__":
    main()
