"""Progress bars, shown only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

# Its watchdog would need a thread, which a job that is short of memory may not get.
tqdm.monitor_interval = 0


@contextmanager
def progress_bar(stage: str, unit: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """Give a function to call with each amount of work done."""
    with tqdm(
        desc=stage, total=total, unit=unit, unit_scale=True, disable=None, leave=False
    ) as bar:
        yield bar.update
