"""Each module against its literal form, in float64, in values and gradients."""

import copy
import itertools
import math
from functools import partial

import pytest
import torch
from detectron2.layers import FrozenBatchNorm2d
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks import literal
from c_afbifpn import layers
from c_afbifpn.layers import deform_conv

sides = st.integers(1, 13)
switches = st.tuples(st.booleans(), st.booleans(), st.booleans())
NORMS = [nn.BatchNorm2d, FrozenBatchNorm2d, partial(nn.GroupNorm, 1), lambda channels: None]


def check(module, reference, inputs):
    """With random weights, so that nothing rests on a start at zero or at the identity."""
    module = module.double()
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            positive = name.endswith(("running_var", "weights"))
            tensor.uniform_(0.5, 1.5) if positive else tensor.normal_(0, 0.4)
    results = []
    for function, own in ((type(module).__call__, module), (reference, copy.deepcopy(module))):
        leaves = [
            x.clone().requires_grad_() for x in (inputs if isinstance(inputs, list) else [inputs])
        ]
        out = function(own, leaves if isinstance(inputs, list) else leaves[0])
        out = torch.cat([x.flatten() for x in (out if isinstance(out, list) else [out])])
        loss = (out * torch.arange(len(out)).cos()).sum()
        results.append([out, *torch.autograd.grad(loss, [*leaves, *own.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-7)


def maps(channels, height, width):
    torch.manual_seed(height * 100 + width)
    return torch.randn(2, channels, height, width, dtype=torch.float64)


def pyramid(levels, height, width):
    return [maps(8, -(-height // 2**i), -(-width // 2**i)) for i in range(levels)]


@given(sides, sides, st.sampled_from(NORMS), st.booleans(), st.integers(1, 2))
def test_conv_norm(height, width, norm, training, stride):
    module = layers.ConvNorm(3, 4, 3, norm(4), stride=stride).train(training)
    check(module, literal.conv, maps(3, height, width))


@pytest.mark.parametrize("channels", [24, 32, 56])
def test_a_dilated_convolution_has_the_right_gradient_in_mixed_precision(channels):
    module = layers.ConvNorm(channels, channels, 3, dilation=5).to(
        memory_format=torch.channels_last
    )
    x, gradients = torch.randn(2, 33, 33, channels).permute(0, 3, 1, 2), []
    for mixed in (False, True):
        torch.full((1_000_000,), torch.nan)  # for the next allocation to find
        with torch.autocast("cpu", enabled=mixed):
            gradients += torch.autograd.grad((module(x) * x).sum(), module.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()


def test_batch_norm_trains_on_a_single_cell():
    module, x = layers.ConvNorm(3, 4, 1, nn.BatchNorm2d(4)), torch.randn(1, 3, 1, 1)
    torch.testing.assert_close(module(x), literal.conv(copy.deepcopy(module).eval(), x))


@pytest.mark.parametrize("sampler", ["_sample_table", "_sample_grid"])
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (7, 5), (12, 13)])
def test_deformable_convolution(sampler, size, monkeypatch):
    monkeypatch.setattr(deform_conv, "_sample_table", getattr(deform_conv, sampler))
    check(layers.DeformConv(3, 5), literal.deform, maps(3, *size))


def test_fresh_deformable_convolution_is_a_plain_one():
    module, x = layers.DeformConv(3, 5), torch.randn(1, 3, 6, 7)
    torch.testing.assert_close(module(x), literal.conv(module, x))


@given(st.integers(2, 13), sides, st.sampled_from(NORMS), st.booleans())
def test_cfe(height, width, norm, training):
    check(layers.CFE(5, 7, norm=norm).train(training), literal.cfe, maps(5, height, width))


@pytest.mark.parametrize("norm", NORMS)
def test_cfe_can_start_as_its_shortcut_and_still_learn_its_branches(norm):
    module, x = layers.CFE(5, 24, norm=norm, zero_start=True), torch.randn(2, 5, 9, 8)
    output = module(x)
    torch.testing.assert_close(output, module.reduce(x)[:, 24:])
    output.backward(torch.randn_like(output))
    torch.optim.SGD(module.branches.parameters(), lr=0.01).step()
    added = module(x) - module.reduce(x)[:, 24:]
    assert added.std((2, 3)).min() > 1e-4  # A learnt bias alone would be flat.


def test_cfe_has_the_papers_kernels():
    branches = layers.CFE(256, 256).branches
    kernels = [[conv.kernel_size for conv in branch[::2]] for branch in branches]
    assert kernels == [[(1, 3), (3, 1), (3, 3)], [(1, 5), (5, 1), (3, 3)], [(3, 1), (1, 3), (3, 3)]]
    assert [branch[4].dilation[0] for branch in branches] == [3, 5, 1]


def attention_by_loops(m, x):
    """Eq. 5-10, one region and one head at a time, with no padding anywhere."""
    _, c, h, w = x.shape
    high, wide = (math.ceil(s / m.num_regions) if m.num_regions else m.region_size for s in (h, w))
    regions = [
        list(itertools.product(range(y, min(y + high, h)), range(x, min(x + wide, w))))
        for y in range(0, h, high)
        for x in range(0, w, wide)
    ]
    z = x
    if m.norm:
        z = (x - x.mean(1, True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        z = z * m.norm.weight[:, None, None] + m.norm.bias[:, None, None]
    q, k, v = (torch.einsum("oc,nchw->nohw", p[:, :, 0, 0], z) for p in m.qkv.weight.chunk(3))
    out = torch.zeros_like(x)
    for n, region in itertools.product(range(len(x)), regions):

        def rows(t, cells, n=n):
            return t[n, :, [y for y, _ in cells], [x for _, x in cells]].T

        affinity = [float((rows(q, region).mean(0) @ rows(k, r).mean(0)).detach()) for r in regions]
        if m.own_region:
            affinity[regions.index(region)] = math.inf
        best = sorted(range(len(regions)), key=lambda i: -affinity[i])[: m.topk]
        cells = [cell for i in best for cell in regions[i]]
        for start in range(0, c, m.head_channels):
            head = slice(start, start + m.head_channels)
            scores = rows(q, region)[:, head] @ rows(k, cells)[:, head].T / m.head_channels**0.5
            mixed = scores.softmax(1) @ rows(v, cells)[:, head]
            out[n, head, [y for y, _ in region], [x for _, x in region]] = mixed.T
    out = out + literal.conv(m.lce, v)
    return out if m.scale is None else x + m.scale[:, None, None] * out


@pytest.mark.parametrize("reference", [literal.attention, attention_by_loops])
@given(sides, sides, st.integers(2, 5), st.sampled_from([0, 3, 4]), st.integers(1, 5), switches)
def test_attention(reference, height, width, region, count, topk, options):
    module = layers.RoutingAttention(8, region, count, topk, 4, 5, *options)
    check(module, reference, maps(8, height, width))


@given(st.integers(2, 5), st.integers(17, 25), sides, st.booleans(), st.booleans())
def test_fusion(levels, height, width, conv, attend):
    attention = layers.RoutingAttention if attend else nn.Identity
    module = layers.AFBiFPNLayer(8, levels, attention, conv)
    check(module, literal.fusion, pyramid(levels, height, width))


def test_fusion_of_four_levels_as_the_paper_writes_it():
    def equations(m, inputs):
        def fuse(node, *terms):
            return sum(w * t for w, t in zip(node.weights, terms, strict=True)) / (
                sum(node.weights) + 1e-4
            )

        def up(x):
            return x.repeat_interleave(2, 2).repeat_interleave(2, 3)

        def down(x):
            return x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).amax((3, 5))

        p2, p3, p4, p5 = inputs
        ba4 = attention_by_loops(m.attention[1], fuse(m.top_down[1], p4, up(p5)))
        ba3 = attention_by_loops(m.attention[0], fuse(m.top_down[0], p3, up(ba4)))
        o2 = fuse(m.outputs[0], p2, up(ba3))
        o3 = fuse(m.outputs[1], p3, ba3, down(o2))
        o4 = fuse(m.outputs[2], p4, ba4, down(o3))
        return [o2, o3, o4, fuse(m.outputs[3], p5, down(o4))]

    check(layers.AFBiFPNLayer(8, 4, layers.RoutingAttention, False), equations, pyramid(4, 24, 16))


@given(sides, sides)
def test_squeeze_excite(height, width):
    check(layers.SqueezeExcite(8, 2), literal.squeeze_excite, maps(8, height, width))


def test_fresh_squeeze_excite_is_near_the_identity():
    x = torch.rand(2, 256, 5, 5)
    torch.testing.assert_close(layers.SqueezeExcite(256)(x), x, rtol=0.06, atol=0)


@given(st.integers(1, 5), sides, sides, st.booleans())
def test_gated_fusion(levels, height, width, gated):
    check(layers.GatedFusion(8, 2, gated), literal.gated_fusion, pyramid(levels, height, width))
