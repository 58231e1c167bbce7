import copy

import pytest
import torch
from torch import nn

from lookonce_train.depthwise import quicken_depthwise


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("size", [(8, 8), (9, 14), (2, 3)])
@pytest.mark.parametrize(("kernel", "stride"), [(5, 1), (5, 2), (3, 2), (7, 2)])
def test_the_gradients_are_pytorchs_own(kernel, stride, size, half):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, kernel, stride, kernel // 2, groups=6, bias=False))
    quick = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    quicken_depthwise(quick)
    images = torch.randn(3, 3, *size)

    expected = plain(images)
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        found = quick(images)
    assert "Depthwise" in found.grad_fn.name()
    weights = torch.randn_like(expected)
    for output in expected, found:
        (output * weights).sum().backward()

    pairs = [
        (found, expected),
        *((a.grad, b.grad) for a, b in zip(quick.parameters(), plain.parameters(), strict=True)),
    ]
    for ours, theirs in pairs:
        assert (ours - theirs).abs().max() <= (0.03 if half else 1e-5) * theirs.abs().max()


def test_a_copy_computes_with_its_own_weights():
    layer = nn.Conv2d(4, 4, 5, padding=2, groups=4, bias=False)
    quicken_depthwise(layer)
    other = copy.deepcopy(layer)
    nn.init.zeros_(other.weight)
    images = torch.ones(1, 4, 6, 6)
    assert layer(images).any() and not other(images).any()
