"""The `secagg` command. It is installed with the library, whether or not its extra is."""

import gc
import io
import signal
import sys
from importlib.util import find_spec
from types import FrameType

from secagg.errors import MissingExtra


def _interrupt(number: int, frame: FrameType | None) -> None:
    # While a round runs, Ctrl-C has asyncio's handler, which closes the connections in order.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def main() -> None:
    if not all(map(find_spec, ("polars", "safetensors", "typer", "uvicorn"))):
        sys.exit(f"error: {MissingExtra('the secagg command', 'net')}")
    # Modules live as long as the process, so searching them for garbage only slows each command.
    gc.disable()
    from secagg.cli.app import run  # noqa: PLC0415 (it needs the extra)

    gc.freeze()
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not fit the locale
    for stop in signal.Signals:
        # Windows has no SIGHUP, and nohup ignores it on purpose.
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, _interrupt)
    sys.exit(run())


if __name__ == "__main__":
    main()
