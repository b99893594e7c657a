import json
import math
from dataclasses import asdict

import piq
import pytest
import skimage.data
import skimage.metrics
import torch
from torchvision.transforms.functional import to_tensor

from lgp_robust.metrics import FrechetDistance, ImageQuality
from lgp_robust.metrics.fid import frechet_distance
from lgp_robust.metrics.quality import distortion
from lgp_robust.structures import Objects, from_bytes, to_bytes

OBJECTS = Objects.of(torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([0]))


def noisy(image, levels=4):
    return from_bytes(to_bytes(image + torch.randn_like(image) * levels / 255))


def test_a_photograph_against_scikit_image_and_piq():
    clean = to_tensor(skimage.data.chelsea())
    adversarial = noisy(clean, 10)
    result = distortion(clean, adversarial, OBJECTS)
    assert result.psnr == pytest.approx(skimage.metrics.peak_signal_noise_ratio(clean.numpy(), adversarial.numpy()))
    assert result.iw_ssim == pytest.approx(
        piq.information_weighted_ssim(adversarial[None], clean[None]).item(), abs=1e-4
    )


def test_iw_ssim_in_parts_is_near_piqs_for_the_whole_and_passes_over_flat_parts(monkeypatch):
    monkeypatch.setattr("lgp_robust.metrics.quality._IW_SSIM_PIXELS", 0)
    clean = to_tensor(skimage.data.hubble_deep_field())[:, :600, :600]
    adversarial = noisy(clean, 10)
    whole = piq.information_weighted_ssim(adversarial[None], clean[None]).item()
    padded = (torch.nn.functional.pad(image, (0, 600)) for image in (clean, adversarial))
    assert distortion(clean, adversarial, OBJECTS).iw_ssim == pytest.approx(whole, abs=1e-3)
    assert distortion(*padded, OBJECTS).iw_ssim == pytest.approx(whole, abs=2e-3)


def test_figures_worked_out_on_paper():
    clean = torch.zeros(3, 20, 20)
    adversarial = clean.clone()
    adversarial[0, 3, 3], adversarial[1, 12, 12] = 3 / 255, 4 / 255
    result = distortion(clean, adversarial, OBJECTS)
    assert (result.linf, result.l2, result.energy_on_objects, result.area_of_objects) == (4, 5, 9 / 25, 1 / 4)
    # Neither change touches the edge of an 8 px block, so PSNR-B is the luma's PSNR.
    assert result.psnr_b == pytest.approx(10 * math.log10(255**2 * 400 / ((0.299 * 3) ** 2 + (0.587 * 4) ** 2)))


def test_blocking_lowers_psnr_b():
    clean = torch.zeros(3, 32, 32)
    blocks = torch.kron(torch.eye(4), torch.ones(8, 8)).expand(3, -1, -1) * 8 / 255
    result = distortion(clean, blocks, OBJECTS)
    assert result.psnr_b < result.psnr - 1


def test_small_flat_and_unchanged_images_keep_the_figures_that_exist():
    small, flat, same = torch.rand(3, 100, 100), torch.full((3, 200, 200), 100 / 255), torch.rand(3, 200, 200)
    tiny = torch.zeros(3, 4, 4)
    metric = ImageQuality()
    metric.update([small, flat, same, tiny], [noisy(small), flat + 1 / 255, same, tiny + 1 / 255], [OBJECTS] * 4)
    result = metric.summary()
    assert (result.changed, result.unchanged, result.missing["psnr_b"]) == (3, 1, 1)
    assert result.missing["iw_ssim"] >= 2
    assert result.psnr == pytest.approx((2 * 20 * math.log10(255) + 20 * math.log10(255 / 4)) / 3, abs=0.1)
    json.dumps(asdict(result), allow_nan=False)


def test_frechet_distance_equals_piqs():
    first, second = (
        torch.randn(300, 12),
        torch.randn(200, 12) @ torch.rand(12, 12) / 4 + torch.randn(200, 12) + 0.5,
    )
    assert frechet_distance(first, second) == pytest.approx(piq.FID()(first, second).item(), rel=1e-3)


def test_fid_of_a_few_images_against_themselves_is_zero():
    images = list(torch.rand(3, 3, 32, 32))
    metric = FrechetDistance(lambda batch: batch.flatten(1)[:, :2048])
    metric.update(images, images)
    assert metric.summary().fid == pytest.approx(0, abs=1e-6)
