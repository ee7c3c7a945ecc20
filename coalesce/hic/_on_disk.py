"""A contact matrix that is left on disk."""

from functools import cached_property
from typing import Any

from coalesce._common.pickling import Versioned, public
from coalesce._common.types import Array
from coalesce.hic._block import check_block, cut_block
from coalesce.hic._read.cool import Cool
from coalesce.hic._read.cool_rows import RowReader
from coalesce.hic._records import Annotations, multipliers_of
from coalesce.hic._regions import ContactMatrix


@public("coalesce.hic")
class ContactFile(ContactMatrix, Versioned):
    """A `.cool` matrix left on disk, with `bins`, `fetch`, `multipliers` and `block` as in memory.

    Get one from `open_contacts`. Each process opens the file for itself.

    Attributes:
        bins: What the ids refer to.

    Example:
        >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
        >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
        >>> contacts.save("out.cool")
        >>> open_contacts("out.cool").bins
        Bins(2 of 10 bp on 1 chromosomes)
    """

    def __init__(self, matrix: Cool) -> None:
        self.bins = matrix.bins
        self._matrix = matrix
        self._rows = RowReader(matrix)

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        del attributes["_rows"]
        attributes.pop("_annotations", None)
        return {**attributes, "_matrix": dict(vars(self._matrix))}

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        state.pop("_opened", None)
        matrix = Cool(**getattr(state["_matrix"], "__dict__", state["_matrix"]))
        return {**state, "_matrix": matrix, "_rows": RowReader(matrix)}

    @cached_property
    def _annotations(self) -> Annotations:
        return self._matrix.annotations()

    def multipliers(self, name: str = "weight") -> Array:
        """Return the factors that balance the matrix: a count is multiplied by those of its bins.

        Args:
            name: The weights. Those that divide counts, such as `KR`, are inverted.

        Returns:
            Each bin's factor, or NaN where it is masked.

        Raises:
            ValueError: There are no weights of that name.

        Example:
            >>> weights = {"KR": np.array([2.0, 0.0])}
            >>> bins = Bins({"a": 20}, 10)
            >>> contacts = Contacts(np.array([[0, 1]]), np.array([2]), bins, {}, weights)
            >>> contacts.save("out.cool")
            >>> open_contacts("out.cool").multipliers("KR")
            array([0.5, nan])
        """
        return multipliers_of(self._annotations.weights_as_named(), self._annotations.columns, name)

    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Read a block of the symmetric matrix, and no other rows of the file.

        Args:
            rows: A range of bin ids.
            columns: Another, which neither starts nor stops before `rows`.

        Returns:
            What `Contacts.block` does.

        Raises:
            TypeError: An argument is not a `range`.
            ValueError: The block lies below the diagonal, or the file disagrees with its own index.

        Example:
            >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
            >>> contacts.save("out.cool")
            >>> open_contacts("out.cool").block(range(1), range(2))[0]
            array([[0, 1]])
        """
        check_block(rows, columns)
        return cut_block(*self._rows.read(rows, columns), rows, columns)
