"""A checkpoint loads whole or says what differs, and runs no code unless trusted."""

import argparse
import os
import re
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from lgp_robust.errors import InputError
from lgp_robust.victims.checkpoint import load_weights, read_checkpoint, refused_names, weights_in


def network(classes=3):
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, classes, 1))


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def saved(value, folder):
    torch.save(value, folder / "weights.pth")
    return folder / "weights.pth"


def assert_loads(path, source, **how):
    target = network()
    load_weights(target, weights_in(read_checkpoint(path, **how)))
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


class Calls:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class Marking(nn.Module):
    """A layer whose constructor does something."""

    def __init__(self, folder):
        super().__init__()
        Path(folder).mkdir()


LAYOUTS = {
    "bare": lambda state: state,
    "DDP": lambda state: prefixed(state, "module."),
    "compiled under DDP": lambda state: prefixed(state, "module._orig_mod."),
    "Lightning": lambda state: {"epoch": 3, "state_dict": prefixed(state, "victim.model.")},
    "mmengine": lambda state: {"meta": {"dataset_meta": {"classes": ("a", "b")}}, "state_dict": state},
    "torchvision's references": lambda state: {"model": state, "args": argparse.Namespace(lr=0.02)},
    "PyTorch's tutorials": lambda state: {"model_state_dict": state, "loss": torch.tensor(0.1)},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_usual_layouts_load_whole(layout, tmp_path):
    source = network()
    source(torch.rand(2, 3, 4, 4))
    assert_loads(saved(layout(source.state_dict()), tmp_path), source)


def test_safetensors_and_the_format_before_zip_load(tmp_path):
    source = network()
    safetensors.torch.save_file(source.state_dict(), tmp_path / "weights.safetensors")
    torch.save(source.state_dict(), tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    assert_loads(tmp_path / "weights.safetensors", source)
    assert_loads(tmp_path / "old.pth", source)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda state: {k: v for k, v in state.items() if k != "2.bias"}, "lacks 2.bias"),
        (lambda state: {k: v for k, v in state.items() if k != "1.running_var"}, "lacks 1.running_var"),
        (lambda state: state | {"3.weight": torch.ones(1)}, "has extra 3.weight"),
        (lambda state: network(5).state_dict(), "2.bias is [5], not [3]"),
        (lambda state: prefixed(network(5).state_dict(), "module."), "another class count"),
        (lambda state: nn.Linear(2, 2).state_dict(), "lacks 0.weight"),
    ],
)
def test_weights_that_do_not_fit_say_what_differs(spoil, words):
    with pytest.raises(InputError, match=re.escape(words)):
        load_weights(network(), spoil(network().state_dict()))


@pytest.mark.parametrize("content", [{}, {"epoch": 3}, [torch.ones(1)], {"model": None}])
def test_a_file_without_weights_is_refused(content):
    with pytest.raises(InputError, match="no state dict"):
        weights_in(content)


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-99], lambda b: b"<html>", lambda b: b"a,b\n1,2"])
def test_a_damaged_file_is_one_message(damage, suffix, trust, tmp_path):
    path = tmp_path / f"damaged{suffix}"
    path.write_bytes(damage(saved(network().state_dict(), tmp_path).read_bytes()))
    assert refused_names(path) == []
    with pytest.raises(InputError, match="is damaged"):
        read_checkpoint(path, trust=trust)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.pth does not exist"):
        read_checkpoint(tmp_path / "absent.pth")


def test_code_runs_only_when_trusted(tmp_path):
    mark = tmp_path / "mark"
    path = saved({"extra": Calls(os.makedirs, str(mark))}, tmp_path)
    assert refused_names(path) == ["os.makedirs"]
    with pytest.raises(InputError, match=r"os\.makedirs.*--trust-checkpoint"):
        read_checkpoint(path)
    assert not mark.exists()
    read_checkpoint(path, trust=True)
    assert mark.exists()


def test_a_whole_model_loads_through_an_allow_list_for_that_call_only(tmp_path):
    source = network()
    path = saved(source, tmp_path)
    assert_loads(path, source, allowed=[nn.Sequential, nn.Conv2d, nn.BatchNorm2d])
    with pytest.raises(InputError, match="Sequential"):
        read_checkpoint(path)


def test_an_allowed_layers_constructor_is_not_run(tmp_path):
    mark = tmp_path / "mark"
    path = saved(Calls(Marking, str(mark)), tmp_path)
    with pytest.raises(InputError, match="Marking"):
        read_checkpoint(path, allowed=[Marking])
    assert not mark.exists()


def test_a_trusted_file_names_the_code_that_it_lacks(tmp_path, monkeypatch):
    path = saved(Marking(tmp_path / "mark"), tmp_path)
    monkeypatch.delattr(sys.modules[__name__], "Marking")
    with pytest.raises(InputError, match=r"not installed.*Marking"):
        read_checkpoint(path, trust=True)
