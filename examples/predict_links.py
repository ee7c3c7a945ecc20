"""Trains an attention layer to predict the missing links of a generated graph of communities."""

import torch
from torch import nn

import coalesce

NODES, COMMUNITIES, HEADS, WIDTH = 600, 20, 4, 8


def generate(edges=6000):
    """Return noisy features, and distinct ascending pairs that lie mostly within a community."""
    one, step = torch.randint(NODES, (edges,)), torch.randint(1, NODES, (edges,))
    step = torch.where(torch.rand(edges) < 0.95, step * COMMUNITIES, step)
    pairs = torch.stack([one, (one + step) % NODES], 1).sort().values
    features = torch.eye(COMMUNITIES)[torch.arange(NODES) % COMMUNITIES]
    noise = 0.5 * torch.randn_like(features)
    return features + noise, coalesce.coalesce(pairs[pairs[:, 0] != pairs[:, 1]])[0]


def without(pairs, others):
    """Return the pairs that are not among some grouped others."""
    return pairs[others.find(pairs) < 0]


def negatives(count, links):
    """Draw up to `count` pairs of nodes that are not linked."""
    pairs = torch.randint(NODES, (count, 2)).sort().values
    return without(pairs[pairs[:, 0] != pairs[:, 1]], links)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(COMMUNITIES, 3 * HEADS * WIDTH)

    def forward(self, features, sources, targets):
        """`sources` and `targets` group the edges by the nodes at their two ends."""
        queries, keys, messages = self.project(features).view(-1, 3, HEADS, WIDTH).unbind(1)
        weights = targets.softmax(coalesce.edge_dot(keys, sources, queries, targets) / WIDTH**0.5)
        return coalesce.propagate(messages, sources, targets, weights=weights).flatten(1)


def closeness(embeddings, pairs):
    return 2 - (embeddings[pairs[:, 0]] - embeddings[pairs[:, 1]]).square().sum(1)


def area_under_curve(embeddings, linked, unlinked):
    """Return how often a linked pair is closer than an unlinked one."""
    is_closer = closeness(embeddings, linked)[:, None] > closeness(embeddings, unlinked)
    return is_closer.float().mean().item()


def main(steps=60):
    torch.manual_seed(0)
    features, pairs = generate()
    held_out = pairs[torch.randperm(len(pairs))[: len(pairs) // 10]]
    # The held-out links leave the graph too, or the layer would see what it is asked to predict.
    known = without(pairs, coalesce.group(held_out))
    edge_index, known_links = coalesce.to_undirected(known.T)[0], coalesce.group(known)
    # With `size`, a node that no edge leads to still gets its row.
    sources, targets = (coalesce.group(ids, size=NODES) for ids in edge_index)

    layer = Attention()
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.02)
    for _ in range(steps):
        embeddings, unlinked = layer(features, sources, targets), negatives(len(known), known_links)
        margins = torch.cat([closeness(embeddings, known), -closeness(embeddings, unlinked)])
        optimizer.zero_grad()
        nn.functional.softplus(-margins).mean().backward()
        optimizer.step()

    test = held_out, negatives(len(held_out), coalesce.group(pairs))
    before = area_under_curve(features, *test)
    after = area_under_curve(layer(features, sources, targets), *test)
    print(f"area under the ROC curve: {before:.2f} from the features, {after:.2f} with attention")
    return before, after


if __name__ == "__main__":
    main()
