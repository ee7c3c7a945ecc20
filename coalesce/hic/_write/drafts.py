"""Guards the outputs of a job: none is overwritten unasked, and errors name the real file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from coalesce._common.writing import replacing


class Draft(NamedTuple):
    """Where an output is to be, and the hidden file that stands in for it until it is whole."""

    path: str
    temporary: str

    @contextmanager
    def writing(self) -> Iterator[str]:
        """Give the file to write to, and name the output if the system refuses."""
        try:
            yield self.temporary
        except OSError as error:
            if not error.errno or error.filename not in (None, self.temporary):
                raise
            raise OSError(
                error.errno,
                f"cannot write {self.path}: {os.strerror(error.errno)}; make sure that the folder "
                f"{os.path.dirname(self.temporary)} exists, is writable and has room",
            ) from None


def _check_free(path: str, force: bool, flag: str) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileExistsError(f"{path} exists and is not a plain file; choose another name")
    if os.path.exists(path) and not force:
        raise FileExistsError(f"{path} exists; pass {flag} to overwrite it")


@contextmanager
def drafts(paths: Sequence[str], *, force: bool, flag: str) -> Iterator[dict[str, Draft]]:
    """Give a draft for each path; if the block succeeds they all take their places.

    `flag` is how the user would ask for `force`.
    """
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise ValueError(f"two outputs have the same path among {', '.join(paths)}; rename one")
    with replacing(*paths) as hidden:
        made = dict(zip(paths, map(Draft, paths, hidden), strict=True))
        for path in paths:
            _check_free(path, force, flag)
            with made[path].writing() as temporary:
                open(temporary, "xb").close()
        yield made
        for path in paths:
            _check_free(path, force, flag)
