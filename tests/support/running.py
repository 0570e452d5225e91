"""A fixture that runs the command, for the folders whose conftest.py imports it."""

import sys
from types import SimpleNamespace

import pytest

from netling.cli import main


@pytest.fixture
def netling(capsys, monkeypatch, tmp_path):
    """Run the command in an empty folder, and expect an exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["netling", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run
