"""What Windows does differently. Elsewhere, these tests imitate it."""

import ctypes
import io
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import netling as nl
from netling import files
from netling.cli import main
from netling.core import free_memory
from netling.sweeps.trial_log import TrialLog

X = np.random.default_rng(0).standard_normal((32, 2), np.float32)
LABELS = "고양이", "犬😀"


def build(rate=0.1):
    model = nl.Sequential([nl.Input(2), nl.Dense(2)])
    model.compile(nl.SGD(rate), "mse")
    return model


@pytest.mark.parametrize("code_page", ["cp1252", "cp949", "ascii"])
def test_redirected_output_loses_no_character(code_page, tmp_path, monkeypatch):
    def redirected(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), code_page))
            patch.setattr(sys, "argv", ["netling", *map(str, arguments)])
            with pytest.raises(SystemExit, match="0"):
                main()
            sys.stdout.flush()
            return output.getvalue()

    rows = "".join(f"{number % 2 + number / 999},{LABELS[number % 2]}\n" for number in range(60))
    (data := tmp_path / "pets.csv").write_text(f"크기,종류\n{rows}", encoding="utf-8")
    summary = redirected("train", data, "--target", "종류", "--hidden", 8, "--out", tmp_path)
    assert "종류" in summary.decode("cp949" if code_page == "cp949" else "utf-8")
    printed = redirected("predict", tmp_path, data)
    redirected("predict", tmp_path, data, "--out", tmp_path / "predictions.csv")
    mark = "utf-8-sig" if sys.platform == "win32" else "utf-8"
    assert printed == (tmp_path / "predictions.csv").read_text("utf-8-sig").encode(mark)
    assert all(label in printed.decode() for label in LABELS)


@pytest.mark.parametrize(("code_page", "wall", "bar"), [("cp1252", "|", "="), ("cp949", "│", "━")])
def test_a_keras_program_runs_with_redirected_output(code_page, wall, bar, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), code_page))
    model = nl.keras.Sequential([nl.keras.Input((2,)), nl.keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    model.summary()
    model.fit(X, X)
    printed = output.getvalue().decode(code_page)
    assert f"{wall} dense" in printed
    assert f"1/1 {4 * bar}" in printed


@pytest.fixture
def scanned(monkeypatch):
    """Inside `with scanned(path)`, another program reads the file and lets nobody change it."""

    @contextmanager
    def on_windows(path):
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateFileW.restype = wintypes.HANDLE
        reading, share_reading, existing = wintypes.DWORD(2**31), 1, 3
        handle = kernel.CreateFileW(str(path), reading, share_reading, None, existing, 0, None)
        try:
            yield
        finally:
            assert kernel.CloseHandle(wintypes.HANDLE(handle))

    held = set()

    @contextmanager
    def imitated(path):
        held.add(str(path))
        try:
            yield
        finally:
            held.remove(str(path))

    def refusing(function, place):
        def call(*arguments, **named):
            if str(arguments[place]) in held and arguments[1:2] not in [("r",), ("rb",)]:
                raise PermissionError(13, "Access is denied")
            return function(*arguments, **named)

        return call

    if sys.platform == "win32":
        return on_windows
    monkeypatch.setattr(files, "_SECONDS_IN_USE", 5)
    monkeypatch.setattr(Path, "replace", refusing(Path.replace, 1))
    monkeypatch.setattr(Path, "open", refusing(Path.open, 0))
    return imitated


@pytest.fixture
def scan_briefly(scanned, monkeypatch):
    """Holds a file until netling has been refused once, and waits."""
    scans = []

    def scan(path):
        scans.append(scanned(path))
        scans[-1].__enter__()

    def release(seconds):
        while scans:
            scans.pop().__exit__(None, None, None)

    clock = SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=release)
    monkeypatch.setattr(files, "time", clock)
    yield scan
    assert not scans, "nothing was refused"


def test_a_fit_outlasts_a_scan_of_its_files(scan_briefly, tmp_path):
    model, saved, log = build(), tmp_path / "model.netling", tmp_path / "log.csv"
    model.save(saved)
    callbacks = [lambda *_: scan_briefly(saved), nl.ModelCheckpoint(saved)]
    callbacks += [lambda *_: scan_briefly(log), nl.CSVLogger(log)]
    model.fit(X, X, epochs=3, callbacks=callbacks, verbose=0)
    np.testing.assert_array_equal(nl.load(saved).predict(X), model.predict(X))
    assert len(log.read_text().splitlines()) == 4


def test_a_sweep_outlasts_a_scan_of_its_log(scan_briefly, tmp_path, monkeypatch):
    add = TrialLog.add
    monkeypatch.setattr(TrialLog, "add", lambda log, *a: scan_briefly(log.path) or add(log, *a))
    nl.sweep(build, X, X, {"rate": [0.1, 0.2]}, epochs=1, workers=1, out=tmp_path, verbose=0)
    assert len((tmp_path / "trials.jsonl").read_text().splitlines()) == 3


def test_a_file_that_stays_in_use_is_kept_and_named(scanned, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SECONDS_IN_USE", 0.05)
    (path := tmp_path / "open in Excel.csv").write_bytes(b"old")
    with scanned(path), pytest.raises(PermissionError, match="open in Excel"):
        files.write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("command", [["train"], ["sweep", "--vary", "width=2,3"]])
def test_a_folder_that_only_seems_writable_is_refused_before_training(
    command, netling, monkeypatch
):
    def denied(path, *_):
        raise PermissionError(13, "Access is denied", path)

    monkeypatch.setattr(os, "mkdir", denied)
    monkeypatch.setattr(nl.Model, "fit", lambda *_, **__: pytest.fail("training began"))
    assert os.access(".", os.W_OK)
    assert "no writable folder" in netling(*command, "penguins", "--out", "run", status=2).err


def test_memory_is_checked_though_performance_counters_are_disabled(monkeypatch):
    def disabled():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    monkeypatch.setattr(psutil, "swap_memory", disabled)
    free_memory.require_memory(10**8, "A layer", "")
    with pytest.raises(nl.errors.TooLargeError):
        free_memory.require_memory(psutil.virtual_memory().total + 1, "A layer", "")
