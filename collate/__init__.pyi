from . import minkowski as minkowski
from ._coordinates import batched_coordinates as batched_coordinates
from ._sparse import sparse_collate_fn as sparse_collate_fn
from ._sparse import sparse_uncollate as sparse_uncollate
