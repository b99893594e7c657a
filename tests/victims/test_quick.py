import pytest
import torch
from torch import nn

from lgp_robust.victims import Candidates, Victim, quick
from tests.toy import snapshot


class Tangled(nn.Module):
    """A norm that may be folded, and three that may not: after a reused output, a shared convolution, or a sum."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(3))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(5))
        for norm in self.norms:
            for value in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(value, 0.5, 2)

    def forward(self, x):
        plain, reused, shared = self.convolutions
        x = self.norms[0](plain(x))
        y = reused(x)
        x = self.norms[1](y) + y
        return self.norms[4](self.norms[2](shared(x)) + self.norms[3](shared(-2 * x)))


class Small(Victim):
    def __init__(self):
        super().__init__(("a", "b", "c"))
        self.body = Tangled()

    def trunk(self):
        return [self.body]

    def forward(self, images):
        self.features = self.body(images)
        return [Candidates(torch.zeros(each[0].numel(), 4), each.flatten(1).T, "sigmoid") for each in self.features]


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-4), (True, 0.15)])
def test_gives_the_models_values_as_contiguous_float32_and_leaves_it_as_found(monkeypatch, bfloat16, tolerance):
    monkeypatch.setattr(quick, "has_bfloat16", lambda _: bfloat16)
    victim, image = Small(), torch.rand(3, 8, 8)
    before, (exact,) = snapshot(victim), victim.candidates([image])
    with quick.QuickPasses(victim, image).active():
        (found,) = victim.candidates([image])
        folded = ["forward" in vars(norm) for norm in victim.body.norms]
    assert folded == [True, False, False, False, False]
    assert victim.features.is_contiguous()
    torch.testing.assert_close(found.logits, exact.logits, atol=tolerance, rtol=0)
    assert snapshot(victim) == before


@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.eye(6).bool()}])
def test_plain_attention_equals_torchs(options):
    parts = torch.randn(3, 2, 4, 6, 8)
    with quick._PlainAttention():
        ours = nn.functional.scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(ours, nn.functional.scaled_dot_product_attention(*parts, **options))


def test_follows_the_weights_as_they_train():
    victim, image = Small(), torch.rand(3, 8, 8)
    quick.QuickPasses(victim, image)
    victim.body.norms[0].bias.data += 5
    with quick.QuickPasses(victim, image).active():
        (found,) = victim.candidates([image])
    torch.testing.assert_close(found.logits, victim.candidates([image])[0].logits, atol=0.3, rtol=0.02)
