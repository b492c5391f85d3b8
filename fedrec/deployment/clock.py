"""The time of a publisher or a device, which a replay replaces."""

import threading
import time


class Clock:
    def now(self) -> float:
        """Seconds since 1970."""
        return time.time()

    def pass_time(self, seconds: float, work: threading.Thread) -> None:
        """Starts `work`, and returns after that long, whether it ends sooner, later or never."""
        end = time.monotonic() + seconds
        work.start()
        time.sleep(max(0, end - time.monotonic()))
