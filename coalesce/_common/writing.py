"""Makes files appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from coalesce._common.types import Path


@contextmanager
def replacing(*paths: Path) -> Iterator[list[str]]:
    """Give a hidden name to write to beside each path. If the block succeeds, all are moved there.

    A link is followed, and a file that is replaced passes on its permissions.
    """
    targets = [os.path.realpath(path) for path in paths]
    drafts = [
        os.path.join(os.path.dirname(target), f".coalesce-{secrets.token_hex(6)}.partial")
        for target in targets
    ]
    try:
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            # Or a crash could leave the new name on contents that never reached the disk.
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())
            with suppress(OSError):
                shutil.copymode(target, draft)
        for draft, target in zip(drafts, targets, strict=True):
            os.replace(draft, target)
    finally:
        for draft in drafts:
            with suppress(OSError):
                os.remove(draft)
