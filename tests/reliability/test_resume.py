import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import generated_data
import numpy as np
import pytest
import safetensors.numpy

import netling as nl
from netling.images import resnet
from netling.progress import ProgressBar
from netling.serialization import state_file
from netling.training import checkpoints

PLAIN = "penguins", "--hidden", "8", "--epochs", "6"


class Killed(BaseException):
    """Nothing catches it, so it leaves the disk as a kill would."""


@pytest.fixture
def stopping(monkeypatch):
    """Stop a run after so many epochs, over all its fits. It gives the list of epochs trained."""

    @contextmanager
    def stop(after=None, how=Killed):
        epochs = []

        def count(self, done, logs):
            if checkpoints.current.get():  # and not a probe of the diagnosis
                epochs.append(done)
                if len(epochs) == after:
                    raise how

        with monkeypatch.context() as patch:
            patch.setattr(ProgressBar, "update", count)
            if how is Killed:
                patch.setattr(checkpoints, "FEWEST_SECONDS", 0)
                patch.setattr(checkpoints, "_PAUSE", 0)
            if how is Killed and after:
                with pytest.raises(Killed):
                    yield epochs
            else:
                yield epochs

    return stop


def outcome(printed):
    """All that a run gives: its scores, findings and model. And it must leave nothing else."""
    facts = json.loads(printed)
    model, report = Path(facts.pop("model")), Path(facts.pop("report"))
    assert sorted(model.parent.iterdir()) == [model, report]
    return facts, model.read_bytes()


def tiny_resnet(weights, include_top):
    """It has ResNet-18's numbers of layers and of features, and next to no weights."""
    layers = [nl.Rescaling([1 / 255] * 3), nl.MaxPool2D(16), nl.Conv2D(128, 1)]
    layers += [nl.Activation("relu") for _ in range(9)]
    model = nl.Sequential([*layers, nl.Conv2D(512, 1), nl.GlobalAveragePooling2D()])
    model.output_shape_for((64, 64, 3))
    return model


@pytest.mark.parametrize(
    ("make_data", "options", "after"),
    [
        (generated_data.table, "--target grade --ignore price", 3),
        (generated_data.table, "--target grade --ignore price", 8),  # in the second fit
        (generated_data.table, "--target price --hidden 8 --dropout 0.2 --optimizer ranger", 4),
        (generated_data.measurements, "--hidden 8", 4),
        (generated_data.pictures, "--model cnn --hidden 8 --epochs 12", 7),
        (generated_data.image_folder, "--hidden 8 --epochs 12", 7),
        (generated_data.image_folder, "--pretrained resnet18 --fine-tune", 8),
        (generated_data.series, "--target visits --window 3 --hidden 8", 7),
    ],
)
def test_every_kind_resumes_to_the_same_result(
    netling, stopping, monkeypatch, tmp_path, make_data, options, after
):
    monkeypatch.setattr(resnet, "resnet18", tiny_resnet)
    command = "train", make_data(tmp_path), "--epochs", 5, *options.split(), "--json"
    with stopping(how=None) as unbroken:
        expected = outcome(netling(*command, "--out", "whole").out)
    with stopping(after):
        netling(*command, "--out", "broken")
    with stopping() as rest:
        assert outcome(netling(*command, "--out", "broken", "--resume").out) == expected
    assert 0 < len(rest) < len(unbroken)


def test_ctrl_c_twice_and_without_out_stays_in_one_folder(netling, stopping):
    expected = outcome(netling("train", *PLAIN, "--json").out)
    for resume in [], ["--resume"]:
        with stopping(3, KeyboardInterrupt):
            assert "--resume" in netling("train", *PLAIN, *resume, status=130).err
        assert nl.load("runs/penguins-2/model.netling").predict("penguins").shape == (344,)
    with stopping() as rest:
        assert outcome(netling("train", *PLAIN, "--resume", "--json").out) == expected
    assert rest == [5, 6]
    assert sorted(each.name for each in Path("runs").iterdir()) == ["penguins", "penguins-2"]


def test_a_real_kill(netling, tmp_path):
    command = ["train", "penguins", "--hidden", "8", "--epochs", "400", "--json"]
    code = (
        "from netling.training import checkpoints as c; c.FEWEST_SECONDS = c._PAUSE = 0\n"
        "from netling.cli import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", code, *command], stderr=subprocess.PIPE) as child:
        assert child.stderr.readline().startswith(b"epoch 40/")
        child.kill()
    assert child.returncode == -signal.SIGKILL
    resumed = netling(*command, "--resume")
    assert "Resuming after epoch" in resumed.err
    assert outcome(resumed.out) == outcome(netling(*command).out)


def test_a_kill_between_model_and_report(netling, monkeypatch):
    def kill(self, path):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr("netling.tasks.result.Result.report", kill)
        with pytest.raises(Killed):
            netling("train", *PLAIN, "--out", "run")
    assert outcome(netling("train", *PLAIN, "--out", "run", "--resume", "--json").out)


def test_a_checkpoint_serves_no_other_run(netling, stopping, tmp_path):
    data = generated_data.table(tmp_path)
    command = "train", data, "--target", "price", "--hidden", 8, "--epochs", 5, "--out", "run"
    with stopping(3):
        netling(*command)
    (checkpoint,) = Path("run").rglob("*.safetensors")
    before = checkpoint.read_bytes()
    assert "random" in safetensors.numpy.load(before)
    assert "Add --resume" in netling(*command, status=2).err
    assert "--seed was 0, and is 1" in netling(*command, "--resume", "--seed", 1, status=2).err
    generated_data.table(tmp_path, seed=1)
    assert "other data" in netling(*command, "--resume", status=2).err
    assert checkpoint.read_bytes() == before
    with stopping() as epochs:
        assert outcome(netling(*command, "--overwrite", "--json").out)
    assert epochs == [1, 2, 3, 4, 5]


def test_a_damaged_checkpoint_is_trained_again(netling, stopping):
    with stopping(4):
        netling("train", *PLAIN)
    (checkpoint,) = Path("runs").rglob("*.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-4] + b"oops")
    resumed = netling("train", *PLAIN, "--resume", "--json")
    assert "is damaged" in resumed.err
    assert outcome(resumed.out) == outcome(netling("train", *PLAIN, "--json").out)


def test_with_nothing_to_resume_it_starts_and_when_finished_it_changes_nothing(netling):
    command = "train", *PLAIN, "--out", "run", "--resume"
    assert "starts now" in netling(*command).err
    before = Path("run/model.netling").stat()
    assert "has finished" in netling(*command).err
    after = Path("run/model.netling").stat()  # reading it has moved its time of access
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(
    ("make_data", "options"),
    [(generated_data.table, ["--target", "grade"]), (generated_data.image_folder, [])],
)
def test_a_finished_run_is_only_that_of_the_same_data_and_options(netling, make_data, options):
    data = make_data(Path())
    command = "train", *options, "--hidden", 2, "--epochs", 1, "--out", "run", "--resume"
    netling(*command, data)
    before = Path("run/model.netling").read_bytes()
    for more in ["--seed", 1], ["--epochs", 2], ["--repair"], ["--test-share", 0.3]:
        assert f"with other {more[0]}," in netling(*command, data, *more, status=2).err
    moved = data.rename(f"moved{data.suffix}")
    assert "has finished" in netling(*command, moved).err
    file = min(moved.rglob("*.png"), default=moved)
    file.write_bytes(file.read_bytes()[:-1] + b"0")
    assert "with other data," in netling(*command, moved, status=2).err
    assert Path("run/model.netling").read_bytes() == before
    nl.Sequential([nl.Input(1)]).save("run/model.netling")
    assert "does not say" in netling(*command, moved, status=2).err


def test_a_short_run_writes_no_checkpoint_and_a_failing_one_stops_nothing(netling, monkeypatch):
    write, attempts = state_file.write, []

    def full_disk(path, *content):
        if path.suffix == ".safetensors":
            attempts.append(path)
            raise OSError(28, "No space left on device")
        write(path, *content)

    monkeypatch.setattr(state_file, "write", full_disk)
    monkeypatch.setattr(checkpoints, "FEWEST_SECONDS", np.inf)
    expected = outcome(netling("train", *PLAIN, "--json").out)
    assert not attempts
    monkeypatch.setattr(checkpoints, "FEWEST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_PAUSE", 0)
    printed = netling("train", *PLAIN, "--json")
    assert (outcome(printed.out), printed.err.count("No space left")) == (expected, 1)
    assert len(attempts) > 1
