import json

import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

import lgp_robust
from lgp_robust.attacks.baselines import TOGVanishing
from lgp_robust.errors import InputError
from lgp_robust.victims import load_victim
from tests.references import coco_precision, mean_of_present, xywh
from tests.zoo.huggingface import MODELS, build

DETR = "facebook/detr-resnet-50"


@pytest.fixture
def saved(tmp_path):
    MODELS["hf-detr"](tmp_path, ("a", "b"), "model")
    return tmp_path


def test_a_model_object_finds_its_processor(saved):
    model = transformers.AutoModelForObjectDetection.from_pretrained(saved)
    image = torch.rand(3, 60, 80)
    (wrapped,), (loaded,) = (load_victim(each).detect([image]) for each in (model, f"hf:{saved}"))
    assert torch.equal(wrapped.scores, loaded.scores)


def test_missing_weights_are_an_error(saved):
    weights = safetensors.torch.load_file(saved / "model.safetensors")
    del weights["class_labels_classifier.weight"]
    safetensors.torch.save_file(weights, saved / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"class_labels_classifier\.weight"):
        load_victim(f"hf:{saved}")


def test_a_fine_tuned_checkpoint_with_its_own_classes(saved, tmp_path_factory):
    tuned = MODELS["hf-detr"](folder := tmp_path_factory.mktemp("tuned"), ("x", "y", "z"), "model").victim
    torch.save(tuned.model.state_dict(), folder / "tuned.pt")
    victim = load_victim(f"hf:{saved}", checkpoint=folder / "tuned.pt", classes=["x", "y", "z"])
    image = torch.rand(3, 60, 80)
    torch.testing.assert_close(victim.candidates([image])[0].logits, tuned.candidates([image])[0].logits)
    with pytest.raises(InputError, match="class count"):
        load_victim(f"hf:{saved}", checkpoint=folder / "tuned.pt")


def test_a_checkpoint_that_transformers_saved_loads_whole_or_not_at_all(saved):
    weights = safetensors.torch.load_file(saved / "model.safetensors")
    torch.save({f"module.{key}": value for key, value in weights.items()}, saved / "wrapped.pt")
    own = load_victim(f"hf:{saved}").state_dict()
    for name in ("model.safetensors", "wrapped.pt"):
        torch.testing.assert_close(load_victim(f"hf:{saved}", checkpoint=saved / name).state_dict(), own)
    weights["stray"] = weights.pop("class_labels_classifier.bias")
    torch.save(weights, saved / "broken.pt")
    with pytest.raises(InputError, match=r"lacks class_labels_classifier\.bias, and has extra stray"):
        load_victim(f"hf:{saved}", checkpoint=saved / "broken.pt")


def test_boxes_are_in_the_frame_of_the_processors_own_labels(saved):
    processor = transformers.DetrImageProcessor(
        size={"max_height": 160, "max_width": 160}, pad_size={"height": 160, "width": 160}
    )
    labels = {"image_id": 0, "annotations": [{"bbox": [50, 50, 100, 50], "category_id": 0, "area": 5000}]}
    shares = processor(Image.new("RGB", (200, 100)), labels, return_tensors="pt")["labels"][0]["boxes"]
    model = transformers.AutoModelForObjectDetection.from_pretrained(saved)
    model.bbox_predictor.register_forward_hook(lambda module, given, output: shares.logit().expand_as(output))
    for padded, box in ((True, [50, 50, 150, 100]), (False, [50, 25, 150, 50])):
        victim, images = load_victim(model, processor=processor, padded_boxes=padded), [torch.rand(3, 100, 200)]
        for (found,) in (victim.detect(images), victim.candidates(images)):
            assert found.boxes[0].tolist() == pytest.approx(box, abs=1e-3)
        assert load_victim(f"hf:{victim.save_weights(saved / 'tuned')}").padded_boxes == padded


@pytest.mark.parametrize("family", ["Detr", "RfDetr"])
def test_the_gradient_follows_the_processors_own_shrinking(saved, family):
    processor = getattr(transformers, f"{family}ImageProcessor")(size={"height": 64, "width": 64})
    victim = load_victim(transformers.AutoModelForObjectDetection.from_pretrained(saved), processor=processor)
    change = torch.randint(2, (1, 3, 200, 300)) * 200 / 255
    real, black = (victim._inputs(each)[0]["pixel_values"] for each in (change, change * 0))
    torch.testing.assert_close(victim._without_rounding(change, (64, 64)), real - black, atol=0.05, rtol=0)


def test_a_loss_in_evaluation_mode_has_every_term_of_training_and_no_dropout(tmp_path):
    options = MODELS["hf-rt-detr"].args[2]
    victim = build("DFine", [2, 3, 4], options, tmp_path, ("a", "b"), "model").victim
    given = [torch.rand(3, 64, 64)], [{"boxes": torch.tensor([[8, 8, 40, 40]]), "labels": torch.zeros(1)}]
    norms = [module for module in victim.modules() if "Norm" in type(module).__name__]
    victim.train()
    for norm in norms:
        norm.eval()
    trained = victim.loss(*given).total
    layer = victim.eval().model.model.decoder.layers[0]
    layer.dropout = 0.5
    torch.testing.assert_close(victim.loss(*given).total, trained)
    assert (layer.dropout, layer.training) == (0.5, False)


def test_a_folder_without_a_model_is_one_message(tmp_path):
    with pytest.raises(InputError, match="cannot load"):
        load_victim(f"hf:{tmp_path}")


def bare_map50(labels, folder, resize):
    """mAP50 of exported PNGs, by transformers and pycocotools alone."""
    processor = transformers.AutoImageProcessor.from_pretrained(DETR)
    model = transformers.AutoModelForObjectDetection.from_pretrained(DETR)
    detections = []
    for entry in labels["images"]:
        image = Image.open((folder / entry["file_name"]).with_suffix(".png"))
        with torch.no_grad():
            outputs = model(**processor(images=image, do_resize=resize, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0.0, [image.size[::-1]])
        for box, score, label in zip(*(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True):
            detections.append({"image_id": entry["id"], "category_id": label, "bbox": xywh(box), "score": score})
    return mean_of_present(coco_precision(labels, detections)[0, ..., 0])


def test_real_detr_has_its_known_clean_figures(assets):
    results = lgp_robust.evaluate(f"hf:{DETR}", assets / "data/coco_val/bench16.json", "none", resize="none")
    assert results.clean.map50 == pytest.approx(0.667, abs=5e-4)
    assert (results.clean.objects, results.clean.detections) == (114, 243)


@pytest.mark.parametrize("resize", ["none", "model"])
def test_exported_images_give_the_reported_figure_in_bare_transformers(assets, tmp_path, resize):
    data = assets / "data/coco_val/bench16.json"
    # Too small a budget to finish the job, so that the figure is not simply zero.
    attack = lgp_robust.LGP(steps=2, budget="linf:1")
    results = lgp_robust.evaluate(f"hf:{DETR}", data, attack, resize=resize, limit=3, out=tmp_path, save_images=True)
    labels = json.loads(data.read_text())
    labels["images"] = [entry for entry in labels["images"] if entry["file_name"] in results.per_image]
    assert 0 < results.adversarial.map50 < results.clean.map50
    assert bare_map50(labels, tmp_path / "images", resize == "model") == pytest.approx(results.adversarial.map50)


def test_an_unrounded_attack_shows_the_detector_its_unrounded_images(tmp_path):
    victim, seen = MODELS["hf-detr"](tmp_path, ("a", "b"), "none").victim, []
    victim.model.register_forward_pre_hook(lambda *given: seen.append(given[2]["pixel_values"]), with_kwargs=True)
    image, target = (
        torch.full((3, 64, 64), 128 / 255),
        {"boxes": torch.tensor([[8, 8, 40, 40]]), "labels": torch.zeros(1)},
    )
    for unrounded in (False, True):
        TOGVanishing(budget="linf:1", steps=1, quick=False, unrounded=unrounded)(victim, [image], [target])
    assert len(seen[0].unique()) == 9
    assert len(seen[1].unique()) > 1000
