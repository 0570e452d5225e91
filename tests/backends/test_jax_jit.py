"""Compiled functions on a device: their results, their variables and their errors."""

import copy
import signal
import subprocess
import sys

import numpy as np
import pytest
from random_graphs import assert_compiled_equals_eager

import netling as nl
from netling.core.indexing import check_range
from netling.core.loop import loop


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs(seed, device):
    assert_compiled_equals_eager(seed, device)


def test_a_long_sum_stays_accurate(device):
    x = np.full((1_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(nl.jit(nl.sum, device=device)(x, 0), x.sum(0, np.float64), rtol=1e-6)


def test_dividing_by_one_number_is_exact_where_rounding_follows(device):
    multiples = np.arange(200, dtype=np.float32) * 41
    function = nl.jit(lambda x, by: [nl.floor(x / 41), nl.floor(x / by), x // 41], device=device)
    for result in function(multiples, 41.0):
        np.testing.assert_array_equal(result, np.arange(200))


def test_products_keep_their_precision_unless_asked(device):
    import jax

    from netling.backends.jax.lowering import _evaluation

    def lowered():
        return jax.jit(_evaluation("matmul")).lower(*np.ones((2, 4, 4), np.float32)).as_text()

    assert "HIGHEST" in lowered()
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in lowered()


def test_counters_may_differ_and_meet_in_one_formula(device):
    def story(wrap):
        a, b = (nl.Variable(start, dtype="int32") for start in (1, 10))
        total = nl.Variable([0.0, 1.0])

        def iteration(number):
            for counter in a, b:
                counter.assign(counter + 1)
                total.assign(total * nl.sqrt(counter) / counter + (number - counter))
            total.assign(total + a / b + (1 - a) * (b - 1))

        wrap(lambda: loop(3, iteration))()
        return [a.item(), b.item(), *total.numpy()]

    np.testing.assert_allclose(story(nl.jit(device=device)), story(lambda f: f), rtol=1e-6)


def test_variables_stay_on_the_device_and_their_memory_is_reused(device, compilations):
    w = nl.Variable(np.ones(100))
    double = nl.jit(lambda: w.assign(2 * w), device=device)
    double()
    before = w.data
    assert w.numpy()[0] == 2
    double()
    assert before.is_deleted()
    assert (w.numpy()[0], len(compilations)) == (4, 1)


def test_whatever_was_read_outlives_later_updates(device):
    w = nl.Variable(np.ones(1024))

    @nl.jit(device=device)
    def double():
        w.assign(2 * w)
        return w

    kept = []
    for look in w.read, w.snapshot, w.hold, lambda: copy.deepcopy(w), double:
        kept.append(look())
        double()
    assert [np.asarray(each)[0] for each in kept] == [1, 2, 4, 8, 32]
    for _ in range(2):
        w.restore(kept[2])
        assert double().numpy()[0] == 8


def test_a_variable_moves_between_backends(device):
    w = nl.Variable(np.zeros(1024))
    add, look = (
        [nl.jit(function, device=each) for each in ("cpu", device)]
        for function in (lambda: w.assign(w + 1), lambda: w.mean())
    )
    for count, writer in enumerate([0, 1, 1, 0, 0, 1, 0], 1):
        add[writer]()
        assert [look[1]().item(), look[0]().item()] == [count, count]


def test_the_caller_may_change_an_array_between_calls(device):
    x, w = nl.core.dtypes.aligned_empty((4096,), np.dtype("float32")), nl.Variable(np.zeros(4096))
    keep, same = nl.jit(w.assign, device=device), nl.jit(lambda x: x, device=device)
    for value in 1, 2:
        x[:] = value
        keep(x)
        result = same(x)
        x[:] = -1
        assert (w.numpy().min(), result.numpy().min()) == (value, value)


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_raises_as_on_the_cpu_and_changes_nothing(label, device):
    net, optimizer = nl.Sequential([nl.BatchNormalization(), nl.Dense(3)]), nl.Adam()

    def step(x, y):
        nl.cross_entropy(net(x), y).backward()
        optimizer.step(net)

    x, messages = np.arange(8.0).reshape(4, 2), []
    for compiled in nl.jit(step), nl.jit(step, device=device):
        compiled(x, [0, 1, 2, 0])
        before = net.get_weights()
        with pytest.raises(nl.OutOfRangeError) as raised:
            compiled(x, [0, 1, label, 0])
        np.testing.assert_equal(net.get_weights(), before)
        messages.append(str(raised.value))
    assert (messages[1], optimizer.iterations.item()) == (messages[0], 2)


def test_the_first_check_to_fail_in_a_loop_is_the_one_reported(device):
    w = nl.Variable(0.0)

    def iteration(number):
        check_range(number, 5, "Loose: {}")
        check_range(number, 2, "Tight: {}")
        w.assign(w + 1)

    with pytest.raises(nl.OutOfRangeError, match="Tight: 2"):
        nl.jit(lambda: loop(9, iteration), device=device)()
    assert w.item() == 0


def test_ctrl_c_during_a_call_leaves_the_variables_whole(device, monkeypatch):
    w = nl.Variable(np.ones(8))
    double, keep = nl.jit(lambda: w.assign(2 * w), device=device), nl.Variable.keep_on_device
    double()

    def interrupted(*arguments, **named):
        signal.raise_signal(signal.SIGINT)
        keep(*arguments, **named)

    monkeypatch.setattr(nl.Variable, "keep_on_device", interrupted)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        double()
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert w.numpy()[0] == 4


def test_the_cpu_never_imports_jax():
    code = "import sys, netling as nl; nl.jit(nl.exp)(1.0); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


ASKING = [
    lambda device: nl.jit(device=device),
    lambda device: nl.Sequential([nl.Dense(1)]).compile(device=device),
    lambda device: setattr(nl.Sequential([nl.Dense(1)]), "device", device),
    lambda device: nl.load("never-read.netling", device=device),
    lambda device: nl.train("never-read.csv", device=device),
]


@pytest.mark.parametrize("ask", ASKING)
def test_without_jax_the_error_says_what_to_install(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    for device in "gpu", "jax":
        with pytest.raises(nl.InputError, match=r"needs JAX.*\.\[gpu\]"):
            ask(device)
    with pytest.raises(nl.InputError, match=r"Unknown device 'cuda'.*cpu, gpu, jax"):
        ask("cuda")


@pytest.mark.parametrize("ask", ASKING)
def test_without_a_gpu_nothing_falls_back(ask, device):
    import jax

    if jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    with pytest.raises(nl.InputError, match=r"no GPU.*\.\[gpu\]"):
        ask("gpu")
