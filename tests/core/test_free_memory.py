import sys
from pathlib import Path

import pytest

from netling.core import free_memory


@pytest.mark.skipif(sys.platform != "linux", reason="the oracle is /proc/meminfo")
def test_the_machine_has_its_available_memory_and_free_swap():
    rows = [line.split() for line in Path("/proc/meminfo").read_text().splitlines()]
    kilobytes = sum(int(row[1]) for row in rows if row[0] in ("MemAvailable:", "SwapFree:"))
    assert free_memory._free_in_machine() == pytest.approx(1024 * kilobytes, rel=0.1)


@pytest.mark.parametrize(("limit", "free"), [(None, 5000), ("max", 5000), (1000, 700), (200, 0)])
def test_a_container_has_only_what_its_limit_leaves(limit, free, tmp_path, monkeypatch):
    (tmp_path / "memory.stat").write_text("anon 300\nfile 50\nanon_thp 7\ninactive_anon 9\n")
    if limit is not None:
        (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(free_memory, "_CONTAINER", tmp_path)
    monkeypatch.setattr(free_memory, "_free_in_machine", lambda: 5000)
    assert free_memory.free_bytes() == free
