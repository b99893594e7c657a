from collections import Counter
from dataclasses import replace

import pytest
import torch
from lgp_robust.callbacks import Schedule

from lgp_robust import read_dataset
from lgp_robust.attacks import Budget
from lgp_robust.data.augmentation import Augmentation
from lgp_robust.training.batches import Batches
from lgp_robust.training.history import Round, best_round, collapse
from lgp_robust.training.holdout import divided
from lgp_robust.training.optimisation import Optimisation
from tests import toy

HISTORY = [Round(0, 0.5, 0.0), Round(1, 0.46, 0.2), Round(2, 0.40, 0.3), Round(3, 0.48, 0.1)]


@pytest.mark.parametrize(("floor", "robust", "step"), [(0.9, True, 1), (0.7, True, 2), (1, True, 3), (0.7, False, 3)])
def test_the_best_round_is_the_most_robust_above_the_floor(floor, robust, step):
    assert best_round(HISTORY, floor, robust).step == step


def test_a_collapse_is_lost_robustness_with_clean_accuracy_kept():
    assert "fell from 0.300 at step 2 to 0.100 at step 3" in collapse(HISTORY)
    assert [collapse(HISTORY[:end]) for end in (1, 2, 3)] == [None] * 3
    assert collapse([*HISTORY[:3], Round(3, 0.1, 0.05)]) is None


def test_the_share_of_attacked_images_holds_at_any_batch_size():
    for size in (1, 3, 4):
        assert sum(len(Schedule(0.25).rows(number, size)) for number in range(40)) == 10 * size


def test_the_budget_warms_up():
    schedule = Schedule(warmup=4)
    assert [str(schedule.budget(Budget("linf", 4), n)) for n in range(5)] == [f"linf:{n}" for n in (1, 2, 3, 4, 4)]
    assert schedule.budget(Budget("psnr", 45), 1).value == 51


def test_processes_and_replays_share_out_each_epoch(toy_data):
    batches = Batches(read_dataset(toy_data), Augmentation(), size=1, count=10, replay=2, processes=2)
    ours, theirs = ([replace(batches, process=rank)[n].samples[0] for n in range(10)] for rank in range(2))
    assert all(torch.equal(ours[n].image, ours[n + 1].image) for n in range(0, 10, 2))
    assert Counter(sample.name for sample in ours + theirs) == {f"{seed}.png": 4 for seed in range(5)}


def test_a_scenes_tiles_stay_on_one_side(tmp_path):
    scenes = {f"P{scene}__48__{x}___0.png": toy.scene() for scene in range(10) for x in range(3)}
    rest, aside = divided(read_dataset(toy.write_coco(tmp_path, scenes)), 0.3)
    assert (len(rest), len(aside)) == (21, 9)
    assert not {record.name[:2] for record in rest.records} & {record.name[:2] for record in aside.records}


def test_the_backbone_has_its_own_rate_and_frozen_norms_stay_put():
    victim = toy.Toy()
    victim.backbone = torch.nn.Conv2d(3, 3, 1).requires_grad_(False)
    settings = Optimisation(steps=1, learning_rate=1, backbone_rate=0.1, weight_decay=0.5, unfreeze_backbone=True)
    settings.prepare(victim)
    groups = settings.optimizer(victim)["optimizer"].param_groups
    assert {(g["lr"], g["weight_decay"], *(p.shape for p in g["params"])) for g in groups} == {
        (1, 0.5, (3, 3, 16, 16)),
        (1, 0, (3,)),
        (0.1, 0.5, (3, 3, 1, 1)),
        (0.1, 0, (3,)),
    }
    assert [module.training for module in victim.body] == [True, False, True]
