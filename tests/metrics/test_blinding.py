import torch

from lgp_robust.metrics import Blinding
from lgp_robust.metrics.blinding import Tally
from lgp_robust.structures import Detections, Objects


def detections(*rows):
    """Each row is a 10 px square's left edge, its score and its label."""
    left, scores, labels = torch.tensor(rows).T
    return Detections(torch.stack([left, left * 0, left + 10, left * 0 + 10], 1), scores, labels.long())


def test_counts_worked_out_on_paper():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [100, 0, 200, 50]])
    objects = Objects.of(boxes, torch.zeros(4), ignored=torch.tensor([0, 0, 0, 1]))
    clean = detections([0, 0.9, 0], [20, 0.5, 0], [40, 0.4, 0], [120, 0.9, 0])
    # Relabelled; kept at IoU 2/3; newly found; out of thin air; of a class that the data does not label.
    attacked = detections([0, 0.9, 1], [22, 0.8, 0], [40, 0.6, 0], [70, 0.9, 0], [80, 0.9, 2])
    metric = Blinding(threshold=0.5, scored=[0, 1])
    metric.update([clean], [attacked], [objects])
    result = metric.summary()
    assert result.clean == Tally(objects=3, found=2, boxed=2, detections=3, judged=3, invented=0, n75=3)
    assert result.adversarial == Tally(objects=3, found=2, boxed=3, detections=5, judged=4, invented=2, n75=2)
    assert result.hidden_share == 0.5
