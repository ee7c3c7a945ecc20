import io
import subprocess
import sys

import pytest
import torch
from modes import check_all_orders, compile_fresh, sample
from support import DIFFERENTIABLE, REFERENCE, assert_equal, members, needs_unknown_lengths
from torch import func
from torch.autograd import gradcheck
from torch.fx.experimental.proxy_tensor import make_fx

from coalesce import (
    coalesce,
    coalesce_edges,
    coalesce_sparse,
    concat,
    group,
    to_undirected,
    voxelize,
)

COORDS = torch.tensor([[2, 0], [0, 1], [2, 0], [1, 1], [0, 1], [2, 0]])
inf, nan = float("inf"), float("nan")


def merging(reduce, backend="auto", coords=COORDS):
    return lambda values: coalesce(
        coords.to(values.device), values, reduce=reduce, backend=backend
    )[1]


def looping(reduce):
    """The same merge from torch's own operations, a group at a time."""
    one, groups = DIFFERENTIABLE[reduce], members(COORDS).values()
    return lambda values: torch.stack([one(values[rows]) for rows in groups])


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_gradcheck(backend, device, reduce):
    check_all_orders(merging(reduce, backend), sample(device))


@pytest.mark.parametrize("reduce", ["sum", "mean", "last"])
def test_gradcheck_complex(backend, device, reduce):
    check_all_orders(merging(reduce, backend), sample(device, dtype=torch.complex128))


@pytest.mark.parametrize("zeros", [[0], [0, 2], [0, 2, 5], [3], [1, 4]])
def test_gradcheck_product_at_zeros(backend, device, zeros):
    values = sample(device)
    values[zeros] = 0
    check_all_orders(merging("prod", backend), values)


def test_gradcheck_expand_and_undirected(backend, device):
    check_all_orders(group(COORDS.to(device), backend=backend).expand, sample(device, 3, 2))
    edges = COORDS.T.to(device)
    check_all_orders(
        lambda v: to_undirected(edges, v, reduce="mean", backend=backend)[1], sample(device)
    )


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("reduce", "values", "result", "gradient"),
    [
        ("max", [0, -1], 0, [1, 0]),
        ("max", [3, 1, 3], 3, [0.5, 0, 0.5]),
        ("min", [0, 0, 0, 0], 0, [0.25] * 4),
        ("max", [-inf, -inf], -inf, [0.5, 0.5]),
        ("min", [inf, 2], 2, [0, 1]),
        ("max", [1, nan], nan, [0, 1]),
        ("arbitrary", [1, 2], 1, [1, 0]),
        ("prod", [2, 0, 3], 0, [0, 6, 0]),
    ],
)
def test_ties_and_edge_values(backend, device, compiled, reduce, values, result, gradient):
    function = merging(reduce, backend, torch.zeros(len(values), 1, dtype=torch.int64))
    values = torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
    out = (compile_fresh(function) if compiled else function)(values)
    out.sum().backward()
    assert_equal(out.detach().cpu(), torch.tensor([result], dtype=torch.float32))
    assert values.grad.tolist() == gradient


def test_half_precision_gradients_do_not_stall(backend, device):
    groups = group(torch.zeros(70_000, 1, dtype=torch.int64, device=device), backend=backend)
    values = torch.ones(70_000, dtype=torch.float16, device=device, requires_grad=True)
    groups.reduce(values, "mean").backward(values.new_full((1,), 35_000))
    assert values.grad.eq(0.5).all()
    one = values.new_ones(1).requires_grad_()
    groups.expand(one).backward(torch.full_like(values, 0.5))
    assert one.grad.item() == 35_008  # The float16 nearest to 35,000.


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_tracking_gradients_changes_no_bits(backend, device, reduce):
    values = sample(device, dtype=torch.float32)
    tracked = merging(reduce, backend)(values.clone().requires_grad_())
    assert_equal(tracked.detach(), merging(reduce, backend)(values))
    assert tracked.add_(1).requires_grad


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_function_transforms(backend, device, reduce):
    def transforms(function):
        def loss(values):
            return function(values).sin().sum()

        values, stack = sample(device), sample(device, 6, 4, 2)
        return (
            func.grad(loss)(values),
            func.jvp(function, (values,), (values.cos(),)),
            func.jacfwd(func.jacfwd(loss))(values),
            func.hessian(loss)(values),
            func.vmap(function, in_dims=1)(stack),
            func.vmap(func.grad(loss), in_dims=1)(stack),
        )

    torch.testing.assert_close(transforms(merging(reduce, backend)), transforms(looping(reduce)))


def test_vmap_over_labels(backend, device):
    labels = (sample(device, 5, 6) > 0).long()
    mode = merging("mode", backend)
    assert_equal(func.vmap(mode)(labels), torch.stack([mode(row) for row in labels]))


class Everything(torch.nn.Module):
    def forward(self, coords, values):
        by_name = {name: values if name in DIFFERENTIABLE else values.long() for name in REFERENCE}
        voxels = voxelize(values, 0.5, batch=coords[:, 0])
        return (
            coalesce(coords, by_name, reduce={name: name for name in REFERENCE}),
            coalesce_edges(coords.T, [values.long()], reduce="mean"),
            to_undirected(coords.T, values, reduce="max"),
            voxels.expand(voxels.reduce(values, "mean")),
        )


def outputs_and_gradient(module, coords, values):
    values = values.clone().requires_grad_()
    outputs = module(coords, values)
    leaves = torch.utils._pytree.tree_leaves(outputs)
    sum(leaf.square().sum() for leaf in leaves if leaf.requires_grad).backward()
    return outputs, values.grad


def other_inputs(device):
    yield COORDS.to(device), sample(device)
    yield (sample(device, 40, 2) * 2).long(), sample(device, 40, 2)


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_compile(device, compiler):
    compiled = compile_fresh(Everything(), backend=compiler, dynamic=True)
    for inputs in other_inputs(device):
        torch.testing.assert_close(
            outputs_and_gradient(compiled, *inputs), outputs_and_gradient(Everything(), *inputs)
        )


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_transposed_values_compile(device, reduce):
    groups, values = group(COORDS.to(device)), sample(device, 2, 6, 3).requires_grad_()

    def run(values):
        return groups.reduce(values.transpose(0, 1), reduce)

    results = [each(values) for each in (compile_fresh(run), run)]
    torch.testing.assert_close(*((out, *torch.autograd.grad(out.sum(), values)) for out in results))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.slow
def test_export_saves_and_loads(device, strict):
    rows = {0: torch.export.Dim.DYNAMIC}
    example = next(other_inputs(device))
    program = torch.export.export(Everything(), example, dynamic_shapes=(rows, rows), strict=strict)
    saved = io.BytesIO()
    torch.export.save(program, saved)
    loaded = torch.export.load(saved).module()
    for inputs in other_inputs(device):
        torch.testing.assert_close(
            outputs_and_gradient(loaded, *inputs), outputs_and_gradient(Everything(), *inputs)
        )


def test_groups_cross_the_compiler(backend, device):
    groups = compile_fresh(lambda coords: group(coords, backend=backend))(COORDS.to(device))
    values = sample(device, 4, 6, 2)
    per_sample = func.vmap(func.grad(lambda one: groups.reduce(one, "max").square().sum()))
    torch.testing.assert_close(compile_fresh(per_sample)(values), per_sample(values))
    assert groups.counts.tolist() == [2, 1, 3]


@pytest.mark.parametrize("size", [0, 6])
def test_the_custom_operator(backend, device, size):
    group(COORDS)
    results = torch.library.opcheck(torch.ops.coalesce.group, (COORDS[:size].to(device), backend))
    assert set(results.values()) == {"SUCCESS"}


def sparse(values):
    indices = COORDS.T.to(values.device)
    return torch.sparse_coo_tensor(indices, values, (3, 2, 2), check_invariants=True)


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_sparse_tensors(backend, device, reduce):
    out = coalesce_sparse(sparse(sample(device)), reduce=reduce, backend=backend)
    assert (out.is_coalesced(), out.shape) == (True, (3, 2, 2))
    assert out.indices().tolist() == [[0, 1, 2], [1, 1, 0]]
    torch.testing.assert_close(out.values(), looping(reduce)(sample(device)))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("read", [torch.Tensor.values, torch.Tensor.to_dense, torch.sparse.sum])
def test_sparse_gradients(device, reduce, read):
    values = sample(device).requires_grad_()
    assert gradcheck(lambda v: read(coalesce_sparse(sparse(v), reduce=reduce)), (values,))


def test_sparse_refuses_what_torch_would_get_wrong():
    with pytest.raises(ValueError, match="'max' has no gradient"):
        coalesce_sparse(sparse(sample().requires_grad_()), reduce="max")
    tensor = sparse(sample())
    with pytest.raises(ValueError, match="only in eager code"):
        func.grad(lambda x: x * coalesce_sparse(tensor).values().sum())(torch.ones(()))
    with pytest.raises(TypeError, match="sparse_coo"):
        coalesce_sparse(sample())


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_tracing_records_no_constants(reduce):
    values, function = sample(), merging(reduce)
    assert_equal(make_fx(function)(values)(-values), function(-values))
    assert_equal(func.linearize(function, values)[1](-values), -function(values))


def test_numpy_coordinates_under_grad():
    coords = COORDS.numpy()
    gradient = func.grad(lambda values: coalesce(coords, values)[1].sum())(sample())
    assert gradient.eq(1).all()


@needs_unknown_lengths
def test_results_can_be_concatenated_in_compiled_code():
    def joined(values):
        merged = merging("sum")(values)
        return concat([merged, values]), concat([merged[:, None]], pad_to=5)

    assert_equal(compile_fresh(joined)(sample("cpu", 6)), joined(sample("cpu", 6)))


ODD = [0.0, -0.0, 1e200, -1e200, 1e-200, 3.0, 0.1, float("inf"), float("-inf"), float("nan")]


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
def test_asking_for_gradients_never_changes_a_value(backend, device, reduce, dtype):
    odd = torch.tensor(ODD, dtype=torch.float64, device=device)
    values = torch.cartesian_prod(odd, odd, odd).flatten().to(dtype)
    groups = group(torch.arange(len(values), device=device)[:, None] // 3, backend=backend)
    plain = groups.reduce(values, reduce)
    tracked = groups.reduce(values.requires_grad_(), reduce).detach()
    assert_equal(tracked, plain)
    assert_equal(tracked.signbit() | plain.isnan(), plain.signbit() | plain.isnan())


def test_a_zero_before_factors_that_overflow():
    values = torch.tensor([0, 1e200, 1e200], dtype=torch.float64, requires_grad=True)
    product = coalesce(torch.zeros(3, 1, dtype=torch.int64), values, reduce="prod")[1]
    assert product.tolist() == [0]
    assert torch.autograd.grad(product, values)[0].tolist() == [float("inf"), 0, 0]


def test_an_exported_program_loads_in_a_new_process(here):
    class Grouper(torch.nn.Module):
        def forward(self, coords):
            return group(coords)

    torch.export.save(torch.export.export(Grouper(), (COORDS,)), "model.pt2")
    script = (
        "import torch\n"
        "from coalesce import Graph, Groups\n"
        f"print(torch.export.load('model.pt2').module()(torch.{COORDS}).counts.tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[2, 1, 3]\n"


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_groups_made_or_first_used_for_inference_can_train(backend, device, reduce):
    moved, values = group(COORDS, backend=backend).to(device), sample(device)
    with torch.inference_mode():
        moved.reduce(values)
        made = group(COORDS.to(device), backend=backend)
    reference = looping(reduce)
    expected = func.hessian(lambda x: reference(x).sin().sum())(values)
    for groups in (moved, made):
        hessian = func.hessian(lambda x, groups=groups: groups.reduce(x, reduce).sin().sum())
        torch.testing.assert_close(hessian(values), expected)
        check_all_orders(lambda x, groups=groups: groups.reduce(x, reduce), values.clone())


def test_an_edit_between_forward_and_backward_is_refused():
    for groups in (group(COORDS), group(COORDS).to("cpu")):
        total = groups.reduce(sample().requires_grad_()).sum()
        groups.inverse.zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            total.backward()


def test_vmap_over_coordinates_alone():
    stack = torch.tensor([[[2], [1], [2]], [[0], [0], [5]]])
    assert func.vmap(lambda rows: coalesce(rows)[0])(stack).tolist() == [[[1], [2]], [[0], [5]]]
    with pytest.raises(ValueError, match="vmap works over values"):
        func.vmap(lambda rows: coalesce(rows, torch.ones(3))[1])(stack)


def _gradient(coords, values, reduce, upstream, **options):
    out = coalesce(coords, values, reduce=reduce)[1]
    return torch.autograd.grad(out, values, upstream[: len(out)], **options)[0]


@pytest.mark.parametrize("reduce", ["sum", "min", "max", "prod"])
@pytest.mark.parametrize("shape", [(300,), (300, 2, 3), (140_000, 2)], ids=str)
@pytest.mark.parametrize("layout", ["shuffled", "sorted", "few keys"])
@pytest.mark.parametrize("odd", [0.5, torch.nan, torch.inf])
def test_fused_gradients_equal_those_that_torch_can_differentiate(reduce, shape, layout, odd):
    torch.manual_seed(0)
    coords = torch.randint(4000 if layout == "few keys" else shape[0], (shape[0], 1)) << 40
    coords = coords.sort(0).values if layout == "sorted" else coords
    values = torch.tensor([0, 1, -1, 2, odd])[torch.randint(5, shape)].requires_grad_()
    upstream = torch.randn(shape)
    torch.testing.assert_close(
        _gradient(coords, values, reduce, upstream),
        torch.func.grad(
            lambda given: (
                (out := coalesce(coords, given, reduce=reduce)[1]) * upstream[: len(out)]
            ).sum()
        )(values),
        equal_nan=True,
    )


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_values_and_results_may_be_edited_before_the_backward_pass(reduce):
    coords, given = torch.tensor([[1], [0], [1]]), torch.tensor([2.0, 3, 4], requires_grad=True)
    values = given.clone()
    out = coalesce(coords, values, reduce=reduce)[1]
    values.zero_(), out.add_(9)
    expected = _gradient(coords, given, reduce, torch.ones(2))
    assert torch.equal(torch.autograd.grad(out.sum(), given)[0], expected)


@needs_unknown_lengths
def test_two_rows_export_with_any_number_of_columns():
    class Merger(torch.nn.Module):
        def forward(self, coords):
            return coalesce(coords)[0]

    example, shapes = (torch.zeros(2, 3, dtype=torch.int64),), ({1: torch.export.Dim("width")},)
    program = torch.export.export(Merger(), example, dynamic_shapes=shapes, strict=False)
    assert program.module()(torch.ones(2, 70, dtype=torch.int64)).tolist() == [[1] * 70]
