"""Runs a function in each of torch's modes."""

import torch
from torch.autograd import gradcheck, gradgradcheck


def sample(device="cpu", *shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape or (6, 2), dtype=dtype, generator=generator).to(device)


def check_all_orders(function, values):
    inputs = (values.requires_grad_(),)
    batched = {"check_batched_grad": True}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **batched)


def compile_fresh(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager", **options})
