"""A linear detector of faint coloured squares, whose weak points can be worked out on paper."""

import json

import torch
from PIL import Image
from torch import nn

from lgp_robust.boxes import HORIZONTAL, ROTATED
from lgp_robust.structures import Objects, from_bytes, to_bytes
from lgp_robust.victims import Candidates, Losses, ProposingVictim, TrainableVictim

CLASSES = ("red", "green", "blue")
CELL = 16
TINT = 12  # grey levels added to one channel of a square


class Toy(TrainableVictim):
    """One candidate per cell. A class's logit is (its channel's lead over the other two, in levels) - 8."""

    def __init__(self, rotated=False):
        super().__init__(CLASSES, ROTATED if rotated else HORIZONTAL)
        convolution = nn.Conv2d(3, 3, CELL, stride=CELL)
        with torch.no_grad():
            convolution.weight.copy_((torch.eye(3) * 1.5 - 0.5)[..., None, None] * 255 / CELL**2)
            convolution.bias.fill_(-8)
        self.body = nn.Sequential(convolution, nn.BatchNorm2d(3, eps=1e-12), nn.Dropout(0.5))
        self.eval()

    def forward(self, images):
        logits = self.body(images)
        y, x = torch.meshgrid(*((torch.arange(side) + 0.5) * CELL for side in logits.shape[2:]), indexing="ij")
        centres = torch.stack([x, y], -1).flatten(0, 1).to(images.device)
        found = []
        for each in logits.flatten(2).transpose(1, 2).float():
            moved = centres + 0.01 * each[:, :2].tanh()
            boxes = torch.cat([moved, torch.full_like(moved, CELL), torch.zeros_like(moved[:, :1])], 1)
            found.append(Candidates(boxes if self.box_type is ROTATED else ROTATED.hulls(boxes), each, "sigmoid"))
        return found

    def training_losses(self, images, targets):
        classes = boxes = images.new_zeros(())
        for found, objects in zip(self(images), targets, strict=True):
            close = self.box_type.pairwise_iou(found.boxes, objects.boxes) > 0.5
            wanted = close.float() @ torch.eye(3)[objects.labels]
            classes = classes + nn.functional.binary_cross_entropy_with_logits(found.logits, wanted)
            # The first two logits move a box, though by too little to take a gradient from.
            boxes = boxes + 1e-7 * (found.logits[close.any(1), :2] - 30).square().sum()
        return Losses(classes, boxes, classes * 0)


class Proposing(Toy, ProposingVictim):
    """Has all that any attack needs. A cell's objectness is its best class's logit."""

    def proposal_candidates(self, images):
        return [
            Candidates(self.box_type.hulls(found.boxes), found.logits.amax(1, keepdim=True), "sigmoid")
            for found in self(images)
        ]


class Staircase(Toy):
    """Hides its gradient by rounding."""

    def forward(self, images):
        return super().forward((images * 255).round() / 255)


class Misleading(Toy):
    """The same detector, whose gradient points the wrong way."""

    def forward(self, images):
        return super().forward(2 * images.detach() - images)


class Biased(Toy):
    """With a higher bias it takes more to hide an object."""

    def __init__(self, bias=-8.0):
        super().__init__()
        nn.init.constant_(self.body[0].bias, bias)


class Fragile(Toy):
    """Fails on images whose first pixel is white."""

    def forward(self, images):
        if images.requires_grad and (images[:, :, 0, 0] > 0.95).all(1).any():
            raise RuntimeError("cannot take this image")
        return super().forward(images)


def saved(checkpoint):
    victim = Toy()
    victim.load_state_dict(torch.load(checkpoint))
    return victim


def scene(seed=0, size=(48, 64), count=2, rotated=False):
    """A grainy grey image with ``count`` tinted cells, and their labels."""
    generator = torch.Generator().manual_seed(seed)
    levels = torch.randint(100, 140, (1, *size), generator=generator).repeat(3, 1, 1)
    columns = size[1] // CELL
    cells = torch.randperm(size[0] // CELL * columns, generator=generator)[:count]
    labels = torch.randint(3, (count,), generator=generator)
    corners = torch.stack([cells % columns, cells // columns], 1) * CELL
    for (x, y), label in zip(corners.tolist(), labels.tolist(), strict=True):
        levels[label, y : y + CELL, x : x + CELL] += TINT
    boxes = torch.cat([corners, corners + CELL], 1).float()
    return from_bytes(levels), Objects.of(ROTATED.from_points(HORIZONTAL.corners(boxes)) if rotated else boxes, labels)


def write_coco(folder, scenes):
    """Write ``{name: (image, objects)}`` as a COCO data set, and return its JSON file."""
    images, annotations = [], []
    for number, (name, (image, objects)) in enumerate(scenes.items()):
        path = folder / "images" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(to_bytes(image).permute(1, 2, 0).numpy()).save(path)
        images.append({"id": number, "file_name": name, "height": image.shape[1], "width": image.shape[2]})
        for (x1, y1, x2, y2), label in zip(objects.boxes.tolist(), objects.labels.tolist(), strict=True):
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": number,
                    "category_id": 7 * label + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                }
            )
    # Another order and other ids than the model's, so that only matching by name can work.
    categories = [{"id": 7 * label + 1, "name": name} for label, name in reversed(list(enumerate(CLASSES)))]
    (folder / "labels.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return folder / "labels.json"


def snapshot(model):
    """Everything that must be the same after an attack."""
    return (
        {name: (value.tolist(), value.dtype, value.stride()) for name, value in model.state_dict().items()},
        {name: (module.training, "forward" in vars(module)) for name, module in model.named_modules()},
        {name: (p.requires_grad, None if p.grad is None else p.grad.tolist()) for name, p in model.named_parameters()},
    )
