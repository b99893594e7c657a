"""Configs, checkpoints and zoo names, as people really have them."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

pytest.importorskip("mmdet")
from mmdet.apis import init_detector
from mmengine import Config, DefaultScope, MessageHub

from lgp_robust.errors import InputError
from lgp_robust.victims import load_victim
from lgp_robust.victims.openmmlab import catalogue
from tests.zoo.openmmlab import CONFIGS
from tests.zoo.openmmlab_support.cases import write

CLASSES = ("cup", "spoon", "saucer")
PIPELINE = "test_dataloader.dataset.pipeline"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    config, checkpoint = write("mmdet", CONFIGS["mmdet-atss"], tmp_path_factory.mktemp("atss"), CLASSES)
    return Path(config.filename), checkpoint


@pytest.fixture
def state(files):
    return torch.load(files[1])["state_dict"]


@pytest.fixture
def load(files, tmp_path):
    def load(saved=None, **options):
        if saved is not None:
            torch.save(saved, tmp_path / "saved.pth")
        checkpoint = files[1] if saved is None else tmp_path / "saved.pth"
        return load_victim(f"mmdet:{files[0]}", checkpoint=checkpoint, **options)

    return load


def holds(victim, state):
    return all(torch.equal(value, state[key]) for key, value in victim.model.state_dict().items())


def test_a_config_without_weights_is_refused(files):
    with pytest.raises(InputError, match="no published weights: give --checkpoint"):
        load_victim(f"mmdet:{files[0]}")


def test_a_runners_checkpoint_loads_without_trust(load, state):
    hub = MessageHub("training")
    hub.update_scalar("train/loss", 0.5)
    hub.update_info("best", np.float64(0.3))
    meta = {"dataset_meta": {"CLASSES": ["a", "b", "c"], "palette": np.zeros((3, 3))}, "seed": np.int64(1)}
    victim = load({"state_dict": state, "meta": meta, "message_hub": hub.state_dict()})
    assert victim.classes == ("a", "b", "c")
    assert holds(victim, state)


def test_a_checkpoint_cannot_run_code_unless_trusted(load, state, files, tmp_path):
    class Copies:
        def __reduce__(self):
            return shutil.copyfile, (str(files[0]), str(tmp_path / "ran"))

    saved = {"state_dict": state, "extra": Copies()}
    with pytest.raises(InputError, match="would run code"):
        load(saved, classes=CLASSES)
    assert not (tmp_path / "ran").exists()
    load(saved, classes=CLASSES, trust_checkpoint=True)
    assert (tmp_path / "ran").exists()


def test_a_wrappers_prefix_and_the_zoos_leftover_keys_are_dropped(load, state):
    assert holds(load({f"module.{key}": value for key, value in state.items()}, classes=CLASSES), state)
    leftovers = {"ema_backbone_conv1_weight": torch.zeros(1), "data_preprocessor.mean": torch.zeros(3, 1, 1)}
    assert holds(load(state | leftovers, classes=CLASSES), state)


def test_a_checkpoint_that_does_not_fit_says_what_differs(load, state):
    with pytest.raises(InputError, match=r"lacks bbox_head\.atss_reg\.bias"):
        load({key: value for key, value in state.items() if key != "bbox_head.atss_reg.bias"})
    with pytest.raises(InputError, match=r"another class count.*atss_cls"):
        load(overrides={"model.bbox_head.num_classes": 5})


def test_class_names_come_from_the_user_then_the_checkpoint_then_the_config(load, state):
    named = {"test_dataloader.dataset.metainfo": {"classes": ("x", "y", "z")}}
    assert load(classes=["p", "q", "r"], overrides=named).classes == ("p", "q", "r")
    assert load(overrides=named).classes == CLASSES
    assert load({"state_dict": state, "meta": {"CLASSES": CLASSES}}, overrides=named).classes == CLASSES
    assert load(state, overrides=named).classes == ("x", "y", "z")
    with pytest.raises(InputError, match="scores 3 classes, but 80 are named"):
        load(state)


def test_a_local_checkpoint_needs_no_download(load, state, tmp_path):
    absent = {"_delete_": True, "type": "Pretrained", "checkpoint": str(tmp_path / "absent.pth")}
    assert holds(load(overrides={"model.backbone.init_cfg": absent}), state)


def test_loading_leaves_the_default_scope_alone(load):
    with DefaultScope.overwrite_default_scope("mmengine"):
        load()
        assert DefaultScope.get_current_instance().scope_name == "mmengine"


@pytest.mark.parametrize("name", CONFIGS.values())
def test_zoo_names_give_the_packages_configs(name):
    pytest.importorskip("mmrotate")
    assert catalogue.find(name.partition("/")[2]).config.as_posix().endswith(f".mim/configs/{name}.py")


def test_zoo_names_give_the_published_weights():
    assert catalogue.find("faster-rcnn_r50_fpn_1x_coco").url.endswith("r50_fpn_1x_coco_20200130-047c8118.pth")
    with pytest.raises(InputError, match=r"closest are.*faster-rcnn_r50_fpn_1x_coco"):
        load_victim("mmdet:faster_rcnn_r50_fpn_1x_coco_")


def test_zoo_weights_are_downloaded_once(files, state, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    published = tmp_path / "published.pth"
    with mock.patch.object(catalogue, "_zoo", return_value={"small": catalogue.Entry(files[0], published.as_uri())}):
        with pytest.raises(InputError, match=r"could not download.*--checkpoint"):
            load_victim("mmdet:small")
        shutil.copyfile(files[1], published)
        assert holds(load_victim("mmdet:small"), state)
        published.unlink()
        assert holds(load_victim("mmdet:small"), state)


def test_a_model_object_is_shared(files):
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = init_detector(Config.fromfile(files[0]), palette="random", device="cpu")
    model.dataset_meta = {"classes": CLASSES}
    victim = load_victim(model)
    assert (victim.model, victim.classes, victim.max_detections) == (model, CLASSES, 30)
    del model.cfg
    with pytest.raises(InputError, match="config_file"):
        load_victim(model)
    assert load_victim(model, config_file=files[0]).resizes


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "RandomCenterCropPad"}, "RandomCenterCropPad is not supported"),
        ({"type": "Pad", "size_divisor": 32, "padding_mode": "reflect"}, "pads by 'reflect'"),
        ({"type": "LoadImageFromFile", "color_type": "grayscale"}, "loads grayscale images"),
    ],
)
def test_a_transform_without_a_gradient_is_refused(load, step, message):
    with pytest.raises(InputError, match=message):
        load(overrides={PIPELINE: [step]})


def test_resizes_tells_whether_the_size_changes(load):
    assert load().resizes
    assert not load(resize="none").resizes
    assert not load(overrides={PIPELINE: [{"type": "Resize", "scale_factor": 1.0}]}).resizes


def test_min_score_allows_for_a_threshold_that_precedes_centerness(load):
    victim = load(overrides={"model.test_cfg.score_thr": 0.12, "model.test_cfg.max_per_img": 1000})
    assert victim.min_score < victim.detect([torch.rand(3, 96, 128)])[0].scores.min() < 0.12


def test_a_broken_config_is_an_input_error(load, files, tmp_path):
    (tmp_path / "broken.py").write_text("model = dict(")
    with pytest.raises(InputError, match=r"broken\.py cannot be read"):
        load_victim(f"mmdet:{tmp_path / 'broken.py'}", checkpoint=files[1])
    with pytest.raises(InputError, match=r"cannot be built.*NoSuchHead"):
        load(overrides={"model.bbox_head.type": "NoSuchHead"})


def test_a_head_that_predicts_in_its_own_way_is_refused(load, files):
    model = load().model

    class OwnHead(type(model.bbox_head)):
        def predict_by_feat(self, *outputs, **options):
            return []

    model.bbox_head.__class__ = OwnHead
    with pytest.raises(InputError, match="OwnHead predicts in a way"):
        load_victim(model, config_file=files[0], classes=CLASSES)
