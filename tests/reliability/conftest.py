import subprocess
import sys
import textwrap

import pytest
from running import netling  # noqa: F401


@pytest.fixture
def python(tmp_path):
    """Run code in a process of its own, in the test's folder, and expect an exit status."""

    def run(code, *arguments, status=0):
        (script := tmp_path / "script.py").write_text(textwrap.dedent(code), encoding="utf-8")
        command = [sys.executable, script, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done

    return run
