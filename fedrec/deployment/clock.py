"""The time of a publisher or a device, which a replay replaces."""

import threading
import time


class Clock:
    """The real time, as a publisher or a device reads it. A simulation passes a subclass."""

    def now(self) -> float:
        """Returns the seconds since 1970."""
        return time.time()

    def pass_time(self, seconds: float, work: threading.Thread) -> None:
        """Starts `work` and returns after `seconds`, whether it ends sooner, later or never."""
        end = time.monotonic() + seconds
        work.start()
        time.sleep(max(0, end - time.monotonic()))
