"""Work that goes on beside Tune's loop, which anything slow would stall."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[threading.Event], None], seconds: float) -> Iterator[None]:
    """`action` is given the event that asks it to stop."""
    stop = threading.Event()

    def loop() -> None:
        while not stop.wait(seconds):
            action(stop)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
