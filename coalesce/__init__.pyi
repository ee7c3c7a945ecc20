from ._groups import Groups as Groups
from ._groups import group as group
from ._merge import coalesce as coalesce
from ._merge import coalesce_edges as coalesce_edges
from ._merge import to_undirected as to_undirected
from ._sparse import coalesce_sparse as coalesce_sparse
from ._voxelize import voxelize as voxelize
