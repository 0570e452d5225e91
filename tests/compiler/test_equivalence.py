"""Compiled code against NumPy."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import Program, assert_compiled_equals_eager, run

import netling as nl
from netling.backends.cpu import native, program, threads
from netling.backends.cpu.codegen.maths import ELEMENTWISE
from netling.backends.cpu.generic import generalized
from netling.backends.cpu.kernels import NonZeros
from netling.backends.cpu.schedule.scheduler import schedule_graph
from netling.backends.cpu.target import CpuTarget, host
from netling.core import maths
from netling.core.graph import PRIMITIVES
from netling.core.mode import switched
from netling.core.tracing import Trace


@pytest.fixture
def every_kernel_shared(monkeypatch):
    for module in program, threads:
        monkeypatch.setattr(module, "GRAINS", (0,))
    monkeypatch.setattr(program, "_programs", type(program._programs)())


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    assert_compiled_equals_eager(seed)


@pytest.mark.usefixtures("every_kernel_shared")
@pytest.mark.parametrize("seed", range(100, 120))
def test_thread_counts_change_no_bit(seed):
    results = []
    for count in 1, 2, 5:
        nl.set_threads(count)
        results.append([array.tobytes() for array in run(Program(seed), nl.jit)])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("seed", range(100, 120))
def test_optimizing_changes_no_bit(seed, monkeypatch):
    load, results = native.load, []
    for cold in False, True:
        monkeypatch.setattr(program, "_programs", type(program._programs)())
        monkeypatch.setattr(native, "_loaded", type(native._loaded)())  # or the optimized would do
        monkeypatch.setattr(
            native,
            "load",
            lambda given, target, cold=cold: load(dict.fromkeys(given, cold), target),
        )
        results.append([array.tobytes() for array in run(Program(seed), nl.jit)])
    assert results[0] == results[1]


def test_a_product_that_is_used_twice_is_rounded_for_both():
    x = np.arange(1, 4000, dtype=np.float32) / np.float32(3.3)
    fraction = nl.jit(lambda x: x * 3.3 - nl.floor(x * 3.3))
    np.testing.assert_array_equal(fraction(x), x * np.float32(3.3) % 1)


def test_each_chunk_of_a_long_kernel_runs_once_whoever_takes_it(random):
    x = nl.tensor(random.integers(-3, 4, (300, 300)), "float32")
    for count in 2, 3, 7:
        nl.set_threads(count)
        total = nl.Variable(nl.zeros_like(x))
        add = nl.jit(lambda total, x: total.assign(total + x @ x))
        for _ in range(40):
            add(total, x)
        np.testing.assert_array_equal(total, 40 * (x.numpy() @ x.numpy()))


@pytest.mark.skipif(sys.platform == "win32", reason="it protects pages the POSIX way")
def test_no_kernel_strays_from_its_buffers():
    script = Path(__file__).parents[1] / "support" / "guard_pages.py"
    done = subprocess.run([sys.executable, script, "200", "250"], capture_output=True, text=True)
    assert done.returncode == 0, f"seed {done.stdout.split()[-1:]}: {done.stderr}"


LENGTHS = st.sampled_from([0, 1, 2, 5, 16, 17, 63, 64, 65, 130])


@pytest.mark.usefixtures("vectors")
@settings(max_examples=40)
@given(
    LENGTHS,
    LENGTHS | st.sampled_from([515, 784, 2100]),
    LENGTHS,
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([1, 0.1, 0]),
)
def test_matrix_products(rows, depth, columns, flipped, density):
    random = np.random.default_rng(0)
    a = random.standard_normal((rows, depth)) * (random.random((rows, depth)) < density)
    b = random.standard_normal((depth, columns))
    given = [x.T.copy() if flip else x for x, flip in zip((a, b), flipped, strict=True)]

    def matmul(*pair):
        left, right = (x.T if flip else x for x, flip in zip(pair, flipped, strict=True))
        return left @ right

    np.testing.assert_allclose(nl.jit(matmul)(*given), a @ b, atol=1e-5 * max(depth, 1) ** 0.6)


@pytest.mark.usefixtures("vectors", "every_kernel_shared")
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "in_blocks"),
    [(203, 70, 131, False), (157, 301, 1003, True), (170, 200, 1500, True)],
)
def test_packed_panels_update_each_element_once(rows, depth, columns, in_blocks, random):
    a, b, start = (
        random.integers(1, 9, shape).astype(np.float32)
        for shape in [(depth, rows), (depth, columns), (rows, columns)]
    )
    total = nl.Variable(start)
    nl.jit(lambda a, b: total.assign_add(a.T @ b))(a, b)
    np.testing.assert_array_equal(total, start + a.T @ b)
    kernels = [each for each, *_ in native._loaded if getattr(each, "shape", 0) == total.shape]
    anchors = [each.anchor for each in kernels if each.anchor]
    assert {(each.panel_stride > columns, each.panel_block > 1) for each in anchors} == {
        (True, in_blocks)
    }


@pytest.mark.parametrize("columns", [128, 130])
def test_skipping_zeros_changes_no_bit_when_the_data_turns_dense(columns, random):
    dense = random.standard_normal((70, 200), np.float32)
    weights = random.standard_normal((200, columns), np.float32)
    plain, skipping = (nl.jit(lambda x, w: (x @ w, x.T @ (x @ w))) for _ in range(2))
    skipping(dense * (dense > 1.3), weights)
    assert any(isinstance(kernel, NonZeros) for kernel, *_ in native._loaded)
    for expected, actual in zip(plain(dense, weights), skipping(dense, weights), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("depth", "columns"), [(200, 128), (200, 130), (64, 37), (784, 64)])
def test_skipping_zeros_hides_no_nan(depth, columns, batch, bad, random):
    def both_ways(x, w, gradient):
        w = nl.tensor(w, requires_grad=True)
        product = x @ w
        product.backward(gradient)
        return product, w.grad

    x = np.float32(random.random((*batch, 70, depth)) < 0.1)
    compiled = nl.jit(both_ways)
    for place in 0, -1, *random.integers(10**6, size=4):
        operands = [random.random((*batch, n, columns), np.float32) for n in (depth, 70)]
        for each in operands:
            each.flat[place % each.size] = bad
        eager = both_ways(*map(nl.tensor, (x, *operands)))
        for actual, expected in zip(compiled(x, *operands), eager, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("side", [1, 2, 6])
def test_padding_hides_no_nan_weight_of_a_filter(side):
    x, layer = np.ones((4, side, side, 8), np.float32), nl.Conv2D(16, 5, padding="same")
    layer(x)
    kernel = layer.kernel.numpy()
    kernel[0, 0, 0, 3] = np.nan
    layer.kernel.assign(kernel)
    np.testing.assert_allclose(nl.jit(layer)(x).sum((1, 2)), layer(x).sum((1, 2)), atol=1e-3)


def test_a_long_sum_stays_accurate():
    x = np.full((1_000_000, 2), 0.1, np.float32)
    for axis in 0, None:
        exact = x.sum(axis, np.float64)
        np.testing.assert_allclose(nl.jit(nl.sum)(x, axis), exact, rtol=2e-7)
        np.testing.assert_allclose(nl.sum(x, axis), exact, rtol=2e-7)


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize(("shape", "axis"), [((9000,), 0), ((3, 16_000), 1), ((2**22, 3), 0)])
def test_a_long_sum_is_as_accurate_along_any_axis_and_in_parts(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(nl.jit(nl.sum)(x, axis), x.sum(axis, np.float64), rtol=2e-7)


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("shape", [(3001, 7), (1024, 32), (700, 75), (3, 200, 130), (16384, 24)])
def test_large_reductions_of_columns(shape, random):
    x = random.integers(-9, 10, shape).astype(np.float32)
    found = nl.jit(lambda x: ((x * x).sum(-2) + 1, x.max(-2), x.sum()))(x)
    for actual, expected in zip(found, ((x * x).sum(-2) + 1, x.max(-2), x.sum()), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("length", [8, 15, 16, 31, 32, 33, 70])
@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8", "bool"])
def test_every_second_element(length, dtype, random):
    x = random.integers(0, 2 if dtype == "bool" else 200, (3, length)).astype(dtype)
    for start, actual in enumerate(nl.jit(lambda x: (x[:, ::2], x[:, 1::2]))(x)):
        np.testing.assert_array_equal(actual, x[:, start::2])


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("shape", [(70, 33), (64, 64), (5, 300), (300, 3), (4, 19, 50)])
@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_transposing_bytes(shape, dtype, random):
    x = random.integers(0, 2 if dtype == "bool" else 200, shape).astype(dtype)
    np.testing.assert_array_equal(nl.jit(lambda x: x.transpose())(x), x.T)


SPECIAL = [0, -0.0, 1, -1, 0.5, 2, -2, 3, -3, 88.7, 89, -86, 1e-30, -1e-30, 1e30, -1e30]
SPECIAL += [np.inf, -np.inf, np.nan]
UNARY = "negative absolute floor sqrt exp expm1 log log1p sin cos tanh erf".split()  # noqa: SIM905
BINARY = "add subtract multiply divide maximum minimum power less less_equal equal".split()  # noqa: SIM905
WHOLE = "floor_divide remainder bitwise_and bitwise_or bitwise_xor left_shift right_shift".split()  # noqa: SIM905


def test_every_elementwise_primitive_is_lowered_and_tested():
    names = {name for name, each in PRIMITIVES.items() if each.kind == "elementwise"}
    assert names == {*ELEMENTWISE, "cast"} == {*UNARY, *BINARY, *WHOLE, "where", "cast"}


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("name", UNARY)
def test_functions_are_accurate_to_a_few_last_places(name, random):
    sizes = np.exp(random.uniform(-20, math.log(86), 20_000))
    special = [x for x in SPECIAL if name not in ("sin", "cos") or abs(x) != 1e30]
    x = np.concatenate([sizes, -sizes, special]).astype(np.float32)
    function = getattr(maths, name)
    exact = function(nl.tensor(x, "float64")).astype("float32")
    np.testing.assert_allclose(nl.jit(function)(x), exact, rtol=5e-7)
    np.testing.assert_allclose(function(x), exact, rtol=5e-7)


def test_a_large_choice_keeps_every_bit(random):
    a, b = random.choice(np.float32(SPECIAL), (2, 70, 60))
    condition = random.random((70, 60)) < 0.5
    for pair in (a, b), (a[0], b[:, :1]), (a.T.copy().T, np.float32(0)), (np.float32(np.nan), b):
        actual = nl.where(condition, *pair).numpy()
        assert actual.tobytes() == np.where(condition, *pair).tobytes()


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("name", BINARY)
def test_infinities_and_nan_behave_as_in_numpy(name):
    a, b = np.meshgrid(*[np.array(SPECIAL, np.float32)] * 2)
    function = getattr(maths, name)
    np.testing.assert_allclose(nl.jit(function)(a, b), function(a, b), rtol=2e-5, atol=3e-38)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint8"])
@pytest.mark.parametrize("name", [*WHOLE, "multiply", "subtract", "maximum", "less"])
def test_integers_never_trap(name, dtype):
    values = np.array([0, 1, -1, 2, -2, 7, -7, 8, 31, 32, 33, 2**31 - 1, -(2**31)]).astype(dtype)
    a, b = np.meshgrid(values, values)
    function = getattr(maths, name)
    np.testing.assert_array_equal(
        nl.jit(function)(a, b).numpy(), function(a, b).numpy(), strict=True
    )


def test_division_of_decimals_rounds_down_as_in_numpy():
    a, b = np.meshgrid(*[np.array([0.1, 1, -1, 2.5, -7, 41, 1e4], np.float32)] * 2)
    np.testing.assert_array_equal(nl.jit(lambda a, b: a // b)(a, b), a // b)
    np.testing.assert_allclose(nl.jit(lambda a, b: a % b)(a, b), a % b, rtol=1e-6)
    multiples = np.arange(200, dtype=np.float32) * 41
    np.testing.assert_array_equal(nl.jit(lambda x: nl.floor(x / 41))(multiples), np.arange(200))


def test_casts():
    dtypes = ["bool", "uint8", "int32", "uint32", "float32"]
    for source in dtypes:
        x = np.array([0, 1, 2.7, 100, 255]).astype(source)
        results = nl.jit(lambda x: [x.astype(each) for each in dtypes])(x)
        for result, dtype in zip(results, dtypes, strict=True):
            np.testing.assert_array_equal(result.numpy(), x.astype(dtype), strict=True)


@pytest.mark.parametrize(
    "target",
    [
        CpuTarget("aarch64-unknown-linux-gnu", "generic", "+neon"),
        CpuTarget("arm64-apple-darwin", "apple-m1", ""),
        CpuTarget("x86_64-pc-windows-msvc-elf", "x86-64-v3", "+avx2"),
    ],
    ids=lambda target: target.triple,
)
def test_the_generator_compiles_for_other_machines(target, monkeypatch, random):
    """The code is only compiled. It cannot run here."""

    graphs = []
    original = program.program_for
    monkeypatch.setattr(program, "program_for", lambda *a: graphs.append(a[0]) or original(*a))
    for seed in range(6):
        run(Program(seed), nl.jit)
    model = nl.Sequential([nl.Dense(70, "gelu"), nl.Dropout(0.1), nl.Dense(5)])
    model.compile("adam", "cross_entropy", ["accuracy"])
    model.fit(random.random((70, 90)), random.integers(5, size=70), verbose=0)
    calls = [
        s for each in graphs for s in schedule_graph(each, target, [0.1] * len(each.inputs))[0]
    ]
    sources = {"runner": False, "worker": False}
    sources |= {call.kernel: number % 3 == 0 for number, call in enumerate(calls)}
    forms = (generalized(call.kernel, call.arguments, target.lanes) for call in calls[::3])
    sources |= {form[0]: False for form in forms if form}
    names = {each: f"f{number}" for number, each in enumerate(sources)}
    code = b"".join(native.machine_code(sources, names, target))
    machine = code[18:20] if code[:4] == b"\x7fELF" else code[4:8]
    assert machine in ([b"\xb7\0", b"\x0c\0\0\x01"] if target.is_arm else [b"\x3e\0"])
    assert len(code) > 10_000


def test_no_kernel_grows_with_the_number_of_weights():
    def longest(count):
        trace, weights = Trace(), [nl.Variable([1.0, 2.0]) for _ in range(count)]
        with switched("trace", trace):
            for weight in weights:
                weight.grad = weight
            nl.Adam().step(weights)
        graph = trace.finish()
        calls = schedule_graph(graph, host(), [1] * len(graph.inputs))[0]
        return max(len(call.kernel.body) for call in calls)

    assert longest(400) == longest(200)


@pytest.mark.parametrize(("rows", "side"), [(37, 11), (101, 5), (150, 7), (64, 8)])
def test_a_kernels_gradient_in_segments_and_blocks_counts_each_term_once(rows, side, random):
    x, gradient = (random.integers(-3, 4, (rows, side, side, 26)).astype("f") for _ in range(2))
    layer = nl.Conv2D(26, 2, padding="same")

    def kernels_gradient(x, gradient):
        return nl.grad((layer(x) * gradient).sum(), layer.kernel)

    expected = kernels_gradient(x, gradient)
    np.testing.assert_array_equal(nl.jit(kernels_gradient)(x, gradient), expected)
    anchors = [getattr(kernel, "anchor", None) for kernel, *_ in native._loaded]
    assert any(getattr(anchor, "in_blocks", False) for anchor in anchors)
