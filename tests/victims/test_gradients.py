import torch

from tests.toy import CELL, Toy, scene


def test_a_norm_before_a_transpose_gives_the_gradient_worked_out_on_paper():
    image = scene()[0].requires_grad_()
    (gradient,) = torch.autograd.grad(Toy().candidates([image])[0].logits[1, 0], image)
    expected = torch.zeros_like(image)
    expected[:, :CELL, CELL : 2 * CELL] = torch.tensor([1, -0.5, -0.5]).view(3, 1, 1) * 255 / CELL**2
    torch.testing.assert_close(gradient, expected)
