import torch

from c_afbifpn.engine.muon import MOMENTUM, SQUARE_MOMENTUM, Muon


def test_it_equals_pytorchs_muon_on_matrices_and_adamw_on_the_rest():
    ours = [torch.randn(shape).requires_grad_() for shape in [(24, 40), (5, 40), (24,)]]
    matrix, *thin = theirs = [x.detach().clone().requires_grad_() for x in ours]
    optimisers = [
        Muon(ours, 0.1, 0.05),
        torch.optim.Muon([matrix], 0.1, 0.05, MOMENTUM, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(thin, 0.1, (MOMENTUM, SQUARE_MOMENTUM), weight_decay=0.05),
    ]
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours[1:], thin)
    torch.testing.assert_close(ours[0], matrix, rtol=0, atol=0.01)  # It works in bfloat16.
