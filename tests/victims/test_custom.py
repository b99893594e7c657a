"""Factories, and the examples in docs/custom-victims.md."""

import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest
import skimage.data
import torch
from torch import nn
from torchvision.transforms.functional import to_tensor

from lgp_robust.cli import main
from lgp_robust.errors import InputError
from lgp_robust.structures import Objects
from lgp_robust.victims import load_victim
from lgp_robust.victims.check import check_victim
from tests import toy
from tests.zoo.custom import EXAMPLES

FACTORIES = """
from lgp_robust.victims import Victim
from tests.zoo.torchvision import make_faster_rcnn


class Recorder(Victim):
    def __init__(self, **given):
        super().__init__(given.get("classes", ["thing"]), resizes=given.get("resize", "model") == "model")
        self.given = given

    def forward(self, images):
        return []


def plain(depth=18, name="default"):
    return Recorder(depth=depth, name=name)


def full(checkpoint, resize, classes=("default",)):
    return Recorder(checkpoint=checkpoint, classes=classes, resize=resize)


def framework():
    return make_faster_rcnn(3)


def forgetful():
    pass


def lazy():
    import neighbour

    return Recorder(value=neighbour.VALUE)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with the user's code in it."""
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "mine.py").write_text(FACTORIES)
    (tmp_path / "models" / "neighbour.py").write_text("VALUE = 7")
    (tmp_path / "needy.py").write_text("import not_installed_anywhere")
    (tmp_path / "weights.pth").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path
    for name in ("models", "models.mine", "mine", "neighbour"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("place", ["models.mine.plain", "models.mine:plain", "models/mine.py:plain"])
def test_the_factory_gets_the_options(place):
    assert load_victim(f"python:{place}", depth=50, name="x").given == {"depth": 50, "name": "x"}


def test_the_factory_gets_what_its_signature_asks_for(project):
    path = project / "weights.pth"
    victim = load_victim("python:models.mine.full", checkpoint=path, classes=["a"], resize="none")
    assert victim.given == {"checkpoint": path, "classes": ["a"], "resize": "none"}
    assert load_victim("python:models.mine.full", checkpoint=path).classes == ("default",)


def test_a_frameworks_model_goes_to_its_adapter():
    victim = load_victim("python:models.mine.framework", classes=["cup", "spoon"], resize="none")
    assert (victim.classes, victim.resizes) == (("cup", "spoon"), False)
    assert len(victim.proposals([torch.rand(3, 96, 96)])[0]) > 0


def test_a_file_imports_its_neighbours():
    assert load_victim("python:models/mine.py:lazy").given == {"value": 7}


def test_a_file_named_like_a_loaded_module_is_not_confused_with_it(project):
    (project / "torch.py").write_text(FACTORIES)
    assert load_victim("python:torch.py:plain", depth=1).given["depth"] == 1
    assert sys.modules["torch"] is torch


@pytest.mark.parametrize(
    ("place", "options", "words"),
    [
        ("models.mine.plain", {"dept": 50}, "unexpected keyword argument 'dept'"),
        ("models.mine.plain", {"checkpoint": "weights.pth"}, "no 'checkpoint' parameter"),
        ("models.mine.plain", {"classes": ["a"]}, "set its classes"),
        ("models.mine.plain", {"resize": "none"}, "resize"),
        ("models.mine.full", {}, "missing a required argument: 'checkpoint'"),
        ("models.mine.full", {"checkpoint": "absent.pth"}, "absent.pth does not exist"),
        ("models.mine.forgetful", {}, "no adapter knows NoneType"),
        ("models.mine.absent", {}, "no function or class 'absent'"),
        ("models.absent.plain", {}, "no module 'models.absent'"),
        ("models/absent.py:plain", {}, "absent.py does not exist"),
        ("needy.build", {}, "needs not_installed_anywhere"),
        ("models/mine.py", {}, "FILE.py:FACTORY"),
        ("mine", {}, "MODULE.FACTORY"),
    ],
)
def test_a_mistake_is_one_message(place, options, words):
    with pytest.raises(InputError, match=words):
        load_victim(f"python:{place}", **options)


class Raw(nn.Module):
    """Sixteen boxes of about 20 pixels on a 64 x 64 image, the first at (0, 0)."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 6, 16, 16)
        corners = 16.0 * torch.cartesian_prod(torch.arange(4), torch.arange(4)).flip(1)
        self.register_buffer("anchors", torch.cat([corners, corners + 20], dim=1))

    def forward(self, images):
        outputs = self.head(images).flatten(2).mT
        return self.anchors + outputs[..., :4] / 100, outputs[..., 4:]


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
def test_the_short_example_keeps_the_contract(project):
    torch.jit.trace(Raw(), torch.rand(1, 3, 64, 64)).save(project / "raw.pt")
    spec = f"python:{EXAMPLES}/raw_outputs.py:MyDetector"
    victim = load_victim(spec, checkpoint="raw.pt", classes=["cup", "spoon"], size=64)
    image = to_tensor(skimage.data.coffee())[:, :128, :192]
    assert [finding for finding in check_victim(victim, image) if finding.problem] == []
    first = victim.candidates([image])[0].boxes[0]
    torch.testing.assert_close(first, torch.tensor([0.0, 0, 60, 40]), atol=0.1, rtol=0)


def test_the_manual_shows_the_tested_example():
    manual = (EXAMPLES.parent / "custom-victims.md").read_text()
    assert (EXAMPLES / "raw_outputs.py").read_text() in manual


def test_the_manuals_commands_run(project, monkeypatch):
    torch.jit.trace(nn.Sequential(nn.AvgPool2d(10), Raw()), torch.rand(1, 3, 640, 640)).save("model.pt")
    monkeypatch.setattr(toy, "CLASSES", ("cup", "spoon", "saucer"))
    objects = Objects.of(torch.tensor([[0.0, 0, 60, 40]]), torch.tensor([0]))
    toy.write_coco(Path(), {"a.png": (to_tensor(skimage.data.coffee())[:, :128, :192], objects)}).rename("val.json")
    Path("docs").symlink_to(EXAMPLES.parent)
    manual = (EXAMPLES.parent / "custom-victims.md").read_text()
    model = re.search('(?m)^MODEL="(.*)"', manual)[1]
    commands = re.findall("(?m)^lgp-robust (.*)", manual)
    assert [main(shlex.split(command.replace("$MODEL", model))) for command in commands] == [0, 0, 0]


def test_the_oriented_example_loads_its_checkpoint(project):
    spec, image = f"python:{EXAMPLES}/oriented_query.py:build", torch.rand(3, 50, 70)
    first = load_victim(spec, classes=["plane", "ship"])
    torch.save(first.network.state_dict(), project / "weights.pth")
    second = load_victim(spec, classes=["plane", "ship"], checkpoint="weights.pth")
    assert torch.equal(first.detect([image])[0].boxes, second.detect([image])[0].boxes)


@pytest.mark.parametrize(("spec", "extra"), [("ultralytics:a.pt", "ultralytics"), ("mmdet:a.py", "openmmlab")])
def test_a_missing_extra_gets_the_command_that_installs_it(monkeypatch, spec, extra):
    for name in [name for name in sys.modules if name.startswith(f"lgp_robust.victims.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    for name in [spec.partition(":")[0], *sys.modules]:
        if name.startswith(spec.partition(":")[0]):
            monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=rf'-m pip install "lgp-robust\[{extra}\]"'):
        load_victim(spec)
    assert extra in metadata.metadata("lgp-robust").get_all("Provides-Extra")
