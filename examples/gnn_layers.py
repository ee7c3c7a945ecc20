"""A GCN layer and a GAT layer that load the weights of PyG's `GCNConv` and `GATConv`."""

from functools import cached_property

import torch
from torch import nn

import coalesce


class Edges:
    """A graph's edges, with one loop at each node. Make them once, and use them in every layer."""

    def __init__(self, edge_index, nodes):
        loops = torch.arange(nodes, device=edge_index.device).expand(2, -1)
        others = edge_index[:, edge_index[0] != edge_index[1]]
        self.sources, self.targets = (
            coalesce.group(ids, size=nodes) for ids in torch.cat([others, loops], 1)
        )

    @cached_property
    def normalization(self):
        scale = self.targets.counts.rsqrt()
        return self.sources.expand(scale) * self.targets.expand(scale)


class GCN(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.lin = nn.Linear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x, edges):
        ends = edges.sources, edges.targets
        return coalesce.propagate(self.lin(x), *ends, weights=edges.normalization) + self.bias


class GAT(nn.Module):
    def __init__(self, inputs, outputs, heads):
        super().__init__()
        self.lin = nn.Linear(inputs, heads * outputs, bias=False)
        self.att_src = nn.Parameter(torch.randn(1, heads, outputs) / outputs**0.5)
        self.att_dst = nn.Parameter(torch.randn(1, heads, outputs) / outputs**0.5)
        self.bias = nn.Parameter(torch.zeros(heads * outputs))

    def forward(self, x, edges):
        sources, targets = edges.sources, edges.targets
        x = self.lin(x).unflatten(1, self.att_src.shape[1:])
        scores = sources.expand((x * self.att_src).sum(-1)) + targets.expand(
            (x * self.att_dst).sum(-1)
        )
        weights = targets.softmax(nn.functional.leaky_relu(scores, 0.2))
        return coalesce.propagate(x, sources, targets, weights=weights).flatten(1) + self.bias


def main():
    from torch_geometric.nn import GATConv, GCNConv

    x, edge_index = torch.randn(100, 16), torch.randint(100, (2, 1000))
    for ours, theirs in ((GCN(16, 8), GCNConv(16, 8)), (GAT(16, 8, 4), GATConv(16, 8, 4))):
        ours.load_state_dict(theirs.state_dict())
        gap = (ours(x, Edges(edge_index, 100)) - theirs(x, edge_index)).abs().max()
        print(f"{type(ours).__name__} differs from PyG's by at most {gap:.0e}")


if __name__ == "__main__":
    main()
