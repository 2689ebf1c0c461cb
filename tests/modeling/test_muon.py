import torch
from hypothesis import given
from hypothesis import strategies as st

from c_afbifpn.engine.muon import MOMENTUM, SQUARE_MOMENTUM, Muon, orthogonalise


def test_it_equals_pytorchs_muon_on_matrices_and_adamw_on_the_rest():
    shapes = [(24, 40), (24, 40), (40, 24), (24, 10, 2, 2), (5, 40), (24,)]
    ours = [torch.randn(shape).requires_grad_() for shape in shapes]
    theirs = [x.detach().clone().flatten(min(x.ndim - 1, 1)).requires_grad_() for x in ours]
    matrices, thin = theirs[:4], theirs[4:]
    optimisers = [
        Muon(ours, 0.1, 0.05),
        torch.optim.Muon(matrices, 0.1, 0.05, MOMENTUM, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(thin, 0.1, (MOMENTUM, SQUARE_MOMENTUM), weight_decay=0.05),
    ]
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone().view_as(b)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours[4:], thin)
    flat = [x.flatten(1) for x in ours[:4]]
    torch.testing.assert_close(flat, matrices, rtol=0, atol=0.01)  # It works in bfloat16.


@given(st.integers(16, 40), st.integers(16, 400), st.integers(1, 40), st.booleans())
def test_each_singular_value_goes_through_the_polynomial(rows, columns, rank, tall):
    matrix = torch.randn(rows, rank) * torch.logspace(0, -3, rank) @ torch.randn(rank, columns)
    matrix = matrix.T if tall else matrix
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (left * values @ right).float()
    assert (orthogonalise(matrix[None])[0] - expected).norm() < 0.003 * expected.norm()
