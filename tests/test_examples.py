import compiled_gnn
import cooler
import enhance_hic
import gnn_layers
import join_branches
import predict_links
import pytest
import segment_points
import torch
from support import data_file
from torch._dynamo.testing import CompileCounterWithBackend
from torch_geometric.nn import GATConv, GCNConv

import collate


def test_branches_train():
    losses = join_branches.main()
    assert losses[-1] < losses[0] / 20


def test_points_are_labelled():
    assert segment_points.main() > 0.97


def test_links_are_predicted():
    from_features, with_attention = predict_links.main()
    assert from_features < 0.8 < 0.9 < with_attention


@pytest.mark.parametrize(
    ("ours", "theirs", "sizes"),
    [(gnn_layers.GCN, GCNConv, (9, 5)), (gnn_layers.GAT, GATConv, (9, 5, 3))],
)
def test_layers_equal_those_of_pyg(ours, theirs, sizes):
    torch.manual_seed(0)
    ours, theirs = ours(*sizes), theirs(*sizes)
    ours.load_state_dict(theirs.state_dict())
    x, edge_index = torch.randn(30, 9, requires_grad=True), torch.randint(28, (2, 200))

    def run(layer, edges):
        out, inputs = layer(x, edges), {"x": x, **dict(layer.named_parameters())}
        return out, dict(
            zip(inputs, torch.autograd.grad(out.sin().sum(), [*inputs.values()]), strict=True)
        )

    torch.testing.assert_close(run(ours, gnn_layers.Edges(edge_index, 30)), run(theirs, edge_index))


@pytest.fixture(params=["generated", "MUTAG"])
def graphs(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    if request.param == "generated":
        return compiled_gnn.generate()
    graphs = compiled_gnn.read_tu(data_file("graphs/MUTAG"))
    whole = collate.batch(graphs)
    totals = (
        whole.num_components,
        whole.nodes["nodes"].total_size,
        whole.edges["edges"].total_size,
    )
    assert totals == (188, 3371, 7442)
    return graphs


def test_the_network_compiles_once_and_learns(graphs):
    compiler = CompileCounterWithBackend("aot_eager")
    losses = compiled_gnn.train(graphs, compiler=compiler)
    assert compiler.frame_count == 1
    assert losses[-1] < 0.9 * losses[0]


def test_padding_changes_no_output_or_gradient(graphs):
    batch = collate.batch(graphs[:20])
    sizes = collate.find_tight_size_constraints(graphs, batch_size=32)
    padded, mask = collate.pad_to_total_sizes(batch, sizes)
    model = compiled_gnn.Network(batch.nodes["nodes"].features["x"].shape[1], 2)

    def run(network, graph, mask):
        logits = network(graph)
        loss = compiled_gnn.masked_loss(logits, graph, mask)
        return logits[mask], torch.autograd.grad(loss, list(model.parameters()))

    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend="aot_eager")
    torch.testing.assert_close(run(compiled, padded, mask), run(model, batch, mask[:20]))


def test_enhancing_beats_rescaling_and_smoothing_on_yeast(tmp_path):
    rescaling, smoothing, model = enhance_hic.main(
        data_file("hic/yeast.10kb.cool"), tmp_path / "out.png", steps=150
    )
    assert model < smoothing < rescaling
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert cooler.Cooler(str(tmp_path / "out.cool")).info["nnz"] > 1000


def test_enhancing_takes_pairs_and_chromosomes_shorter_than_a_window(simulated, tmp_path):
    rescaling, _, model = enhance_hic.main(simulated, tmp_path / "out.png", "1Mb", steps=40)
    assert model < rescaling
