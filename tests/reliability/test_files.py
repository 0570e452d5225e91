"""A kill or a full disk leaves the last good file, and no litter."""

import os
import signal
import stat
import threading
from pathlib import Path

import pytest

from netling import files

resource = pytest.importorskip("resource", reason="resource limits and kills need POSIX")

KILLED_WHILE_WRITING = """
    import os, signal, sys
    from pathlib import Path
    from netling.files import write_atomically

    def kill(*_, **__):
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(os, sys.argv[1], kill)
    write_atomically(Path("kept/file"), b"new")
"""

# A limit on the size of files stands in for a full disk: a write stops partway with an error.
ON_A_FULL_DISK = """
    import contextlib, io, resource, sys
    from pathlib import Path
    import netling as nl
    from netling.cli import main

    def command(*arguments):
        sys.argv[1:] = arguments
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            try:
                main()
            except SystemExit as stop:
                if stop.code == 2:
                    raise OSError(printed.getvalue().splitlines()[-1]) from None

    result = nl.train("penguins", hidden=[], epochs=30)
    result.model.save("model")
    agent = nl.rl.Random("CartPole-v1")
    writers = {
        "model.netling": result.model.save,
        "report.html": result.report,
        "curves.png": result.run.plot,
        "predictions.csv": lambda path: command("predict", "model", "penguins", "--out", path),
        "model.onnx": lambda path: command("export", "model", "--out", path),
        "agent.netling": agent.save,
        "episode.gif": lambda path: nl.rl.record(None, agent, path),
    }
    Path("kept").mkdir()
    for name in writers:
        Path("kept", name).write_text("good")
    sys.dont_write_bytecode = True  # or Python would leave a module's cache cut short
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    for name, write in writers.items():
        try:
            write(f"kept/{name}")
        except (OSError, nl.NetlingError) as error:
            print(error)
"""


@pytest.fixture
def kept(tmp_path):
    return tmp_path / "kept"


def test_kills_leave_the_old_file_and_the_next_write_clears_up(python, kept):
    kept.mkdir()
    (kept / "file").write_bytes(b"old")
    for moment in "fsync", "chmod", "replace":
        python(KILLED_WHILE_WRITING, moment, status=-signal.SIGKILL)
        assert (kept / "file").read_bytes() == b"old"
        assert len(list(kept.iterdir())) == 2
    files.write_atomically(kept / "other", b"")
    assert sorted(each.name for each in kept.iterdir()) == ["file", "other"]


def test_clearing_up_spares_a_write_in_progress(tmp_path, monkeypatch):
    def meanwhile(_):
        files._remove_leftovers.cache_clear()
        files.write_atomically(tmp_path / "second", b"2", durable=False)

    monkeypatch.setattr(os, "fsync", meanwhile)
    files.write_atomically(tmp_path / "first", b"1")
    assert {each.read_bytes() for each in tmp_path.iterdir()} == {b"1", b"2"}


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=files.write_atomically, args=[pipe, b"rows"])
    writer.start()
    assert pipe.read_bytes() == b"rows"
    writer.join()
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_a_full_disk_keeps_every_kind_of_file_and_is_named(python, kept):
    for extra in "onnx", "gymnasium":
        pytest.importorskip(extra)
    messages = python(ON_A_FULL_DISK).stdout.splitlines()
    assert len(messages) == len(list(kept.iterdir())) == 7
    for path in kept.iterdir():
        assert path.read_text() == "good"
        assert any(path.name in each and "File too large" in each for each in messages)


def test_a_sweep_on_a_full_disk_says_so_and_resumes(netling, monkeypatch):
    command = (
        "sweep",
        "penguins",
        "--vary",
        "width=2,3",
        "--epochs",
        1,
        "--workers",
        1,
        "--out",
        "s",
    )
    opened, calls = Path.open, []

    def filling_up(path, mode="r", *more, **named):
        calls.extend([path] * (mode == "ab"))
        if mode == "ab" and len(calls) > 1:
            raise OSError(28, "No space left on device")
        return opened(path, mode, *more, **named)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", filling_up)
        assert "trials.jsonl: No space left" in netling(*command, status=2).err
    netling(*command)
    assert len(Path("s/trials.jsonl").read_text().splitlines()) == 3


def test_a_full_disk_at_the_end_of_training_keeps_the_checkpoint(netling, monkeypatch):
    def full_disk(path, *_):
        raise OSError(28, "No space left on device")

    command = "train", "penguins", "--hidden", 8, "--epochs", 6, "--out", "run"
    with monkeypatch.context() as patch:
        patch.setattr("netling.training.checkpoints.FEWEST_SECONDS", 0)
        patch.setattr("netling.training.checkpoints._PAUSE", 0)
        replace = Path.replace
        patch.setattr(
            Path, "replace", lambda a, b: (full_disk if b.suffix == ".netling" else replace)(a, b)
        )
        assert "No space left" in netling(*command, status=2).err
    assert "Resuming after epoch 6" in netling(*command, "--resume").err
