"""A detector that sees large scenes tile by tile, and is attacked through one perturbation per scene."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lgp_robust.boxes import ROTATED
from lgp_robust.data.tiling import OVERLAP, TILE, Window, check_tiling, windows
from lgp_robust.errors import AttackError, InputError
from lgp_robust.structures import Detections, Objects, to_bytes
from lgp_robust.victims.base import Victim
from lgp_robust.victims.candidates import Candidates

# mmrotate's threshold. Horizontal boxes of close neighbours overlap far more, so they keep the usual one.
_ROTATED_MERGE_IOU = 0.1
_HORIZONTAL_MERGE_IOU = 0.5
# When rows are told apart, a score that is off by 0.001 weighs as much as a side that is off by a pixel.
_PIXELS_PER_SCORE = 1000.0
# A candidate may score a little under its detection, where the image is not yet rounded to 8 bits.
_SCORE_SLACK = 0.9
_ROWS_PER_CHUNK = 256
_PARTS = ("boxes", "logits", "quality")


class TiledVictim(Victim):
    """Runs a victim on overlapping tiles of a scene, and gives its results in the scene's pixels.

    Only one tile's activations exist at a time: the backward pass runs each tile again, unless none of its
    candidates got a gradient. Gradients reach the pixels only, never the weights. A scene's rows are chosen
    by score, so a row's index does not identify it from one call to the next.

    Args:
        tile: The side of a tile, in pixels.
        overlap: Pixels that neighbouring tiles share.
        whole_up_to: Images with no longer side than this go to the victim as they are. By default, ``tile``.
        rows_per_tile: The best-scoring candidates kept of a tile, besides those behind its final detections.
    """

    def __init__(
        self,
        victim: Victim,
        tile: int = TILE,
        overlap: int = OVERLAP,
        whole_up_to: int | None = None,
        rows_per_tile: int = 2000,
    ) -> None:
        super().__init__(victim.classes, victim.box_type, victim.max_detections, victim.resizes)
        check_tiling(tile, overlap)
        if rows_per_tile < 1:
            raise InputError(f"rows_per_tile must be at least 1, not {rows_per_tile}")
        self.victim = victim
        self.min_score, self.best_class_only = victim.min_score, victim.best_class_only
        self.takes_unrounded = victim.scores_unrounded()
        self.tile = tile
        self.overlap = overlap
        self.whole_up_to = tile if whole_up_to is None else whole_up_to
        self.rows_per_tile = rows_per_tile

    def views(self, size: Sequence[int]) -> list[Window]:
        """The parts of an image of ``size`` (height, width) that the detector is run on."""
        height, width = size
        if max(size) <= self.whole_up_to:
            return [Window(0, 0, width, height)]
        return windows((height, width), self.tile, self.overlap)

    def most_objects_per_view(self, objects: Objects, size: tuple[int, int]) -> int:
        """The most objects whose centres lie in one view, to compare with ``max_detections``."""
        centres = objects.box_type.centres(objects.boxes)
        x, y = centres[:, 0].clamp(0, size[1] - 1), centres[:, 1].clamp(0, size[0] - 1)
        return max(
            int(((x >= left) & (x < right) & (y >= top) & (y < bottom)).sum())
            for left, top, right, bottom in self.views(size)
        )

    def configuration(self) -> object:
        return self.victim.configuration()

    def trunk(self) -> Sequence[nn.Module]:
        return self.victim.trunk()

    def forward(self, images: Tensor) -> list[Candidates]:
        views = self.views(images.shape[-2:])
        if len(views) == 1:
            return list(self.victim(images))
        return [self._scene_candidates(scene, views) for scene in images]

    def infer(self, images: Tensor) -> list[Detections]:
        views = self.views(images.shape[-2:])
        if len(views) == 1:
            return self.victim.infer(images)
        return [self._scene_detections(scene, views) for scene in images]

    def _tile_detections(self, pixels: Tensor) -> Detections:
        return self.victim.infer(pixels[None].contiguous())[0]

    def _scene_detections(self, scene: Tensor, views: Sequence[Window]) -> Detections:
        tiles = [self._tile_detections(view.crop(scene)) for view in views]
        moved = zip(tiles, views, strict=True)
        found = Detections(
            torch.cat([self.box_type.translate(tile.boxes, view.left, view.top) for tile, view in moved]),
            torch.cat([tile.scores for tile in tiles]),
            torch.cat([tile.labels for tile in tiles]),
        )
        threshold = _ROTATED_MERGE_IOU if self.box_type.dims == ROTATED.dims else _HORIZONTAL_MERGE_IOU
        return found[self.box_type.nms(found.boxes, found.scores, found.labels, threshold)]

    def _scene_candidates(self, scene: Tensor, views: Sequence[Window]) -> Candidates:
        tiles = [self._tile(scene, view) for view in views]
        found = Candidates.join([tile.kept for tile in tiles])
        # A part that the victim cuts off from the pixels stays cut off, so that the attack can say so.
        names = [name for name in _PARTS if any(name in tile.differentiable for tile in tiles)]
        if names:
            pull_back = partial(self._scene_gradient, tiles, names)
            values = [getattr(found, name) for name in names]
            attached = _Recomputed.apply(scene, pull_back, *values)  # type: ignore[no-untyped-call]
            found = replace(found, **dict(zip(names, attached, strict=True)))
        counts = [len(tile.kept) for tile in tiles]
        moved = zip(found.boxes.split(counts), views, strict=True)
        boxes = [self.box_type.translate(boxes, view.left, view.top) for boxes, view in moved]
        return replace(found, boxes=torch.cat(boxes))

    def _tile(self, scene: Tensor, view: Window) -> "_Tile":
        wanted = scene.requires_grad and torch.is_grad_enabled()
        pixels = view.crop(scene).detach().requires_grad_(wanted)
        # With gradients on, as when it is run again: some layers take other kernels without them.
        with torch.set_grad_enabled(wanted):
            (found,) = self.victim.candidates([pixels])
        parts = _parts(found)
        found = replace(found, **{name: part.detach() for name, part in parts.items()})
        differentiable = [name for name, part in parts.items() if wanted and part.requires_grad]
        del parts

        rows = torch.arange(len(found), device=scene.device)
        if len(found) > self.rows_per_tile:
            with torch.no_grad():
                behind = _rows_behind(self._tile_detections(to_bytes(pixels)), found, view)
            rows = torch.cat([found.best_scores.topk(self.rows_per_tile).indices, *behind]).unique()
        return _Tile(view, rows, found[rows], differentiable)

    def _scene_gradient(
        self, tiles: Sequence["_Tile"], names: Sequence[str], scene: Tensor, gradients: Sequence[Tensor]
    ) -> Tensor:
        total = torch.zeros_like(scene)
        counts = [len(tile.kept) for tile in tiles]
        for tile, *own in zip(tiles, *(gradient.split(counts) for gradient in gradients), strict=True):
            pulls = {name: pull for name, pull in zip(names, own, strict=True) if pull.any()}
            if pulls:
                tile.view.crop(total).add_(self._tile_gradient(scene, tile, pulls))
        return total

    def _tile_gradient(self, scene: Tensor, tile: "_Tile", pulls: Mapping[str, Tensor]) -> Tensor:
        pixels = tile.view.crop(scene).detach().requires_grad_()
        # Evaluation mode and autocast are set again here: the call that set them has long returned.
        with torch.enable_grad(), self.victim.evaluating():
            (found,) = self.victim.candidates([pixels])
            parts = _parts(found[tile.rows_in(found)])
            outputs = [parts[name] for name in pulls]
            (gradient,) = torch.autograd.grad(outputs, pixels, list(pulls.values()), allow_unused=True)
        if gradient is None:
            raise AttackError("the detector's outputs for a tile have no gradient with respect to its pixels")
        return gradient


@dataclass(frozen=True)
class _Tile:
    """What is remembered of a tile: which ``rows`` of its candidates were ``kept``, in its own pixels."""

    view: Window
    rows: Tensor
    kept: Candidates
    differentiable: Sequence[str]

    @torch.no_grad()
    def rows_in(self, again: Candidates) -> Tensor:
        """Where the kept rows are in a second run, in which rounding may have reordered the proposals."""
        if len(again) > self.rows[-1] and torch.equal(again.logits[self.rows], self.kept.logits):
            return self.rows
        ours, theirs = (_keys(each.best_boxes, each.best_scores) for each in (self.kept, again))
        return _nearest(ours, theirs)


class _Recomputed(torch.autograd.Function):
    """Values that were computed without a graph, whose gradient for the scene comes from ``pull_back``.

    ``torch.utils.checkpoint`` would run every tile again, also those whose gradient is all zeros.
    """

    @staticmethod
    def forward(
        ctx: Any, scene: Tensor, pull_back: Callable[[Tensor, Sequence[Tensor]], Tensor], *values: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.save_for_backward(scene)
        ctx.pull_back = pull_back
        return tuple(value.clone() for value in values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.pull_back(*ctx.saved_tensors, gradients), None, *[None] * len(gradients)


def _parts(found: Candidates) -> dict[str, Any]:
    return {name: part for name in _PARTS if (part := getattr(found, name)) is not None}


def _rows_behind(final: Detections, found: Candidates, view: Window) -> list[Tensor]:
    """For each class, the candidates that its final detections came from."""
    # Frameworks clip their final boxes, and turn rotated ones into a standard range; hulls hide both.
    limit = final.boxes.new_tensor([view.right - view.left, view.bottom - view.top] * 2)

    def keys(boxes: Tensor, scores: Tensor) -> Tensor:
        return _keys(found.box_type.hulls(boxes).clamp(min=0).minimum(limit), scores)

    rows = []
    for label in final.labels.unique():
        ours, scores = final[final.labels == label], found.scores[:, label]
        (pool,) = (scores >= ours.scores.min().minimum(scores.max()) * _SCORE_SLACK).nonzero(as_tuple=True)
        if len(pool):
            theirs = keys(found[pool].boxes_of(label.expand(len(pool))), scores[pool])
            rows.append(pool[_nearest(keys(ours.boxes, ours.scores), theirs)])
    return rows


def _keys(boxes: Tensor, scores: Tensor) -> Tensor:
    return torch.cat([boxes, scores[:, None] * _PIXELS_PER_SCORE], dim=1)


def _nearest(wanted: Tensor, among: Tensor) -> Tensor:
    return torch.cat([torch.cdist(chunk, among, p=1).argmin(1) for chunk in wanted.split(_ROWS_PER_CHUNK)])
