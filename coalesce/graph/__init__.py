"""Heterogeneous graphs, and the merging of their repeated edges."""

from coalesce.graph._graph import Graph
from coalesce.graph._sets import EdgeSet, NodeSet
from coalesce.graph._simplify import to_bidirected, to_simple

__all__ = ["EdgeSet", "Graph", "NodeSet", "to_bidirected", "to_simple"]
