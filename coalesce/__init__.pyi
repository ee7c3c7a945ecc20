from . import dask as dask
from . import graph as graph
from . import hic as hic
from . import pyg as pyg
from . import stream as stream
from . import torch_scatter as torch_scatter
from ._joining.concat import concat as concat
from ._joining.labels import Labeled as Labeled
from ._joining.labels import concat_labeled as concat_labeled
from ._joining.shapes import offsets as offsets
from ._joining.shapes import split_at as split_at
from ._merging.groups import Groups as Groups
from ._merging.groups import group as group
from ._merging.merge import coalesce as coalesce
from ._merging.merge import coalesce_edges as coalesce_edges
from ._merging.merge import to_undirected as to_undirected
from ._merging.messages import edge_dot as edge_dot
from ._merging.messages import propagate as propagate
from ._merging.sparse import coalesce_sparse as coalesce_sparse
from ._merging.voxelize import voxelize as voxelize
from .graph import EdgeSet as EdgeSet
from .graph import Graph as Graph
from .graph import NodeSet as NodeSet
from .graph import to_bidirected as to_bidirected
from .graph import to_simple as to_simple

__version__: str
