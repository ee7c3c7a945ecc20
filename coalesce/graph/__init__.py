"""Heterogeneous graphs, and the merging of their repeated edges."""

from coalesce.graph._graph import EdgeSet, Graph, NodeSet
from coalesce.graph._simplify import to_bidirected, to_simple

__all__ = ["EdgeSet", "Graph", "NodeSet", "to_bidirected", "to_simple"]
