"""Choices of the scheduler that change no result, so that only these tests would miss them."""

import numpy as np
import pytest

import netling as nl
from netling.backends.cpu import program
from netling.backends.cpu.kernels import Gather, Kernel
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.calls import CACHE_LINE, KernelCalls
from netling.backends.cpu.schedule.scheduler import schedule_graph
from netling.backends.cpu.target import CpuTarget
from netling.core.dtypes import FLOAT32

AVX2 = CpuTarget("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2")
AVX512 = CpuTarget("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512vl")


class TracedError(Exception):
    pass


def kernels_of_a_step(layers, x, target, monkeypatch):
    """They are only scheduled, so the target need not be this machine."""

    def stop(graph, _):
        raise TracedError(graph)

    monkeypatch.setattr(program, "program_for", stop)
    model = nl.Sequential([*layers, nl.Dense(5)])
    model.compile("adam", "cross_entropy")
    with pytest.raises(TracedError) as traced:
        model.train_on_batch(x, np.zeros(len(x), int))
    (graph,) = traced.value.args
    calls, _ = schedule_graph(graph, target, [1] * len(graph.inputs))
    return [call.kernel for call in calls if isinstance(call.kernel, Kernel)]


@pytest.mark.parametrize("rows", [250, 350, 500])
def test_a_tile_has_twelve_totals_even_where_fewer_would_divide_the_rows(rows):
    tile = costs.dense_tile(rows, 128, 350, AVX2)
    assert tile.rows * tile.vectors == 12


@pytest.mark.parametrize("shape", [(100, 256), (20, 16, 16, 32)])
def test_the_rows_of_a_large_temporary_spread_over_a_cache(shape):
    stride = KernelCalls(AVX2).temporary(shape, FLOAT32).strides[0]
    places = {row * stride // CACHE_LINE % 64 for row in range(16)}
    assert len(places) >= 8


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["avx2", "avx512"])
def test_an_embeddings_gradient_is_read_in_whole_vectors(target, monkeypatch):
    layers = [nl.Embedding(10_000, 16), nl.GlobalAveragePooling1D(), nl.Dense(16, "relu")]
    kernels = kernels_of_a_step(layers, np.zeros((128, 200), int), target, monkeypatch)
    (scatter,) = [
        x for x in kernels if isinstance(x.anchor, Gather) and x.anchor.stored is not None
    ]
    assert [access.strides[-1] for access in scatter.accesses] == [1]


def test_pooling_collects_no_vector_lane_by_lane(monkeypatch):
    layers = [nl.Conv2D(12, 5, padding="same"), nl.MaxPooling2D(2), nl.Conv2D(24, 3), nl.Flatten()]
    kernels = kernels_of_a_step(layers, np.ones((20, 48, 48, 1), np.float32), AVX512, monkeypatch)
    pooling = [each for each in kernels if any(x.operation == "bitwise_or" for x in each.body)]
    assert {access.strides[-1] for each in pooling for access in each.accesses} in ({1}, {1, 2})
