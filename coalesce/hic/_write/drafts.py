"""Makes output files appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple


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
    targets = [os.path.realpath(path) for path in paths]
    if len(set(targets)) < len(targets):
        raise ValueError(f"two outputs have the same path among {', '.join(paths)}; rename one")
    made: dict[str, Draft] = {}
    try:
        for path, target in zip(paths, targets, strict=True):
            _check_free(path, force, flag)
            hidden = f".coalesce-{secrets.token_hex(6)}.partial"
            made[path] = Draft(path, os.path.join(os.path.dirname(target), hidden))
            with made[path].writing() as temporary:
                open(temporary, "xb").close()
        yield made
        for path in paths:
            _check_free(path, force, flag)
        for draft, target in zip(made.values(), targets, strict=True):
            os.replace(draft.temporary, target)
    finally:
        for draft in made.values():
            with suppress(OSError):
                os.remove(draft.temporary)
