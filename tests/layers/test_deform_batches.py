import torch
from torchvision.ops import deform_conv2d

from c_afbifpn.layers.deform_conv import DeformConv


def test_a_batch_that_is_sampled_in_parts_equals_torchvision(monkeypatch):
    layer, x = DeformConv(4, 3).double(), torch.randn(5, 4, 6, 7).double().requires_grad_()
    torch.nn.init.normal_(layer.offset.weight, std=0.2)
    monkeypatch.setattr("c_afbifpn.layers.deform_conv.CACHED_VALUES", 2 * x[0].numel())
    outputs = layer(x), deform_conv2d(x, layer.offset(x), layer.weight, layer.bias, padding=1)
    results = ([y, *torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()])] for y in outputs)
    torch.testing.assert_close(*results)
