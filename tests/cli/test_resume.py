"""Runs that are killed, run out of disk or memory, or are split over processes."""

import errno
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import lgp_robust
from lgp_robust.attacks import Attack
from lgp_robust.cli import folder, main
from tests import toy
from tests.running import MODEL, ROOT, figures, pngs, read

WORDS = "--attack", "tog-vanishing", "--budget", "linf:4", "--save-images", "--save-detections"
# Forks once its imports are done; each child is killed at its own moment: before the n-th file takes its real name.
KILLER = """
import os, signal, sys
import lgp_robust.cli.series, piq
from lgp_robust.cli import main

moments, words = sys.argv[1].split(","), sys.argv[2:]
for moment in moments:
    if not os.fork():
        left, replace = [int(moment)], os.replace
        def dying(*paths):
            left[0] -= 1
            return replace(*paths) if left[0] else os.kill(os.getpid(), signal.SIGKILL)
        os.replace = dying
        os._exit(main([word.format(moment) for word in words]))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture
def attacked(monkeypatch):
    """How many images each call of an attack was given."""
    counts, run = [], Attack.run
    monkeypatch.setattr(
        Attack,
        "run",
        lambda self, victim, images, *rest: counts.append(len(images)) or run(self, victim, images, *rest),
    )
    return counts


def assert_whole(out):
    for path in out.rglob("*.png"):
        Image.open(path).load()
    for path in out.rglob("*.json"):
        read(path)


def test_a_killed_run_resumes_to_the_figures_of_an_unbroken_one(evaluate, toy_data, tmp_path, attacked):
    unbroken = evaluate(*WORDS)
    # The config and the key, then an image and its record five times, two detection files, gallery, page, results.
    left = {1: 5, 2: 5, 4: 5, 7: 3, 8: 3, 13: 0, 17: 0}
    words = ["evaluate", "--model", MODEL, "--data", toy_data, *WORDS, "--out", tmp_path / "killed-{}"]
    done = subprocess.run(
        [sys.executable, "-c", KILLER, ",".join(map(str, left)), *words],
        cwd=ROOT,
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.stdout.split() == [str(-signal.SIGKILL)] * len(left), done.stderr
    for moment, images in left.items():
        out = tmp_path / f"killed-{moment}"
        assert_whole(out)
        assert main(["gate", str(out), "--min-map50", "0.1"]) == 2
        attacked.clear()
        assert figures(evaluate(*WORDS, out=out.name)) == figures(unbroken)
        assert sum(attacked) == images
        assert pngs(out) == pngs(tmp_path / "out")
        assert not [*out.glob("*.part"), *out.glob("images/*.part"), *out.glob("detections/*.part")]


@pytest.fixture
def disk(monkeypatch):
    """Set ``room`` to the number of files that still fit. The next is written by half."""

    class Disk:
        room = sys.maxsize

    def fsync(descriptor):
        Disk.room -= 1
        if Disk.room < 0:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    return Disk


@pytest.mark.parametrize("room", [0, 4, 7, 16])
def test_a_full_disk_stops_the_run_and_it_goes_on_afterwards(evaluate, tmp_path, capsys, disk, room):
    unbroken = evaluate(*WORDS, out="unbroken")
    disk.room = room
    assert evaluate(*WORDS, status=2) is None
    assert "No space left on device" in capsys.readouterr().err
    assert_whole(tmp_path / "out")
    disk.room = sys.maxsize
    assert figures(evaluate(*WORDS)) == figures(unbroken)


def test_a_series_and_a_worst_case_go_on_in_their_default_folder(toy_data, tmp_path, monkeypatch, disk, attacked):
    monkeypatch.chdir(tmp_path)
    words = ["evaluate", "--model", MODEL, "--data", str(toy_data), "--budget", "linf:2", "--attack", "noise"]
    words += ["--attack", "worst-case"]
    # The command's mark, all of the first run, the second's config and key, and twelve records.
    disk.room = 1 + 10 + 2 + 12
    assert main(words) == 2
    disk.room = sys.maxsize
    attacked.clear()
    assert main(words) == 0
    assert sum(attacked) == 7 * 5 - 12
    assert len(list(Path("runs").iterdir())) == 1


def test_new_weights_under_the_same_name_are_never_mixed_with_the_old(evaluate, tmp_path, disk, attacked):
    torch.save(toy.Toy().state_dict(), weights := tmp_path / "weights.pth")
    words = *WORDS, "--model", "python:tests.toy.saved", "--checkpoint", weights
    disk.room = 8
    evaluate(*words, status=2)
    old, disk.room = pngs(tmp_path / "out"), sys.maxsize
    torch.save(toy.Biased(-5).state_dict(), weights)
    attacked.clear()
    assert evaluate(*words)["adversarial"]["map50"] == 1
    assert sum(attacked) == 5
    assert pngs(tmp_path / "out/previous-1") == old != {}


def test_a_finished_run_is_measured_afresh_and_failed_images_alone_are_retried(evaluate, attacked, monkeypatch):
    evaluate(*WORDS)
    with monkeypatch.context() as patch:
        infer = toy.Toy.infer
        patch.setattr(toy.Toy, "infer", lambda self, images: infer(self, images) if images.shape[2] == 64 else 1 / 0)
        assert len(evaluate(*WORDS, status=2)["failures"]) == 2
    assert evaluate(*WORDS)["complete"]
    assert sum(attacked) == 5 + 5 + 2


def test_two_runs_cannot_share_a_folder(evaluate, tmp_path, capsys):
    with folder.locked(tmp_path / "out"):
        evaluate(status=2)
    assert "another run is writing" in capsys.readouterr().err


def test_out_of_memory_makes_the_batch_smaller_or_says_what_to_change(tmp_path, attacked):
    class Hungry(toy.Toy):
        most = 2

        def forward(self, images):
            if len(images) > self.most:
                torch.empty(2**60, dtype=torch.uint8)
            return super().forward(images)

    victim, data = Hungry(), toy.write_coco(tmp_path, {f"{seed}.png": toy.scene(seed) for seed in range(16)})
    assert lgp_robust.evaluate(victim, data, "lgp-fast", batch_size=8).adversarial.map50 == 0
    assert attacked == [8, 4, *[2] * 8]
    victim.most = 0
    with pytest.raises(RuntimeError, match="out of memory for this image alone; use --tile"):
        lgp_robust.evaluate(victim, data, "lgp-fast", limit=1)


def test_two_machines_under_torchrun_give_the_figures_of_one_process(evaluate, tmp_path):
    # One image has nothing to detect or attack, and worst-case's later members get fewer images than processes.
    scenes = {f"{seed}.png": toy.scene(seed, count=2 * bool(seed)) for seed in range(5)}
    scenes["3.png"][0].add_(scenes["3.png"][0] - scenes["3.png"][0].amin(0))
    data = toy.write_coco(tmp_path / "uneven", scenes)
    words = ["--attack", "worst-case", "--budget", "linf:4", "--save-images"]
    alone = evaluate(*words, data=data)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank".split()
    command = ["scripts/evaluate.py", "--model", MODEL, "--data", data, *words, "--out", tmp_path / "split"]
    nodes = [subprocess.Popen([sys.executable, *launch, str(rank), *command], cwd=ROOT) for rank in range(2)]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert 0 < alone["adversarial"]["map50"] < 1
    assert figures(read(tmp_path / "split/results.json")) == figures(alone)
    assert pngs(tmp_path / "split") == pngs(tmp_path / "out")
