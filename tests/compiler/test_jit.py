"""Traps of tracing: whatever changes, a compiled function gives what the plain one would."""

import itertools
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import netling as nl

ONES = np.ones((4, 3), np.float32)
SCALE = 2.0


class Net(nl.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.dropout, self.out = nl.Dense(8), nl.Dropout(0.3), nl.Dense(3)

    def forward(self, x):
        return self.out(self.dropout(nl.relu(self.hidden(x))))


def test_a_compiled_step_follows_the_plain_one_through_every_change(random):
    x, y = random.standard_normal((20, 5)), random.integers(3, size=20)

    def story(wrap):
        nl.seed(0)
        net, optimizer = Net(), nl.SGD(0.1, momentum=0.5)

        @wrap
        def step(x, y):
            loss = nl.cross_entropy(net(x), y)
            loss.backward()
            optimizer.step(net)
            return loss

        losses = [step(x, y), step(x, y)]
        for owner, name, value in [
            (optimizer, "learning_rate", 0.3),
            (net.hidden, "trainable", False),
            (net.dropout, "rate", 0.6),
            (optimizer, "momentum", 0.9),
            (net.hidden, "trainable", True),
            (net, "out", nl.Dense(3)),
            (optimizer, "learning_rate", nl.CosineDecay(0.1, 3)),
        ]:
            setattr(owner, name, value)
            losses += [step(x, y), step(x[:7], y[:7])]
            net.hidden.bias.trainable = not net.hidden.bias.trainable
            losses.append(step(x, y))
        net = Net()
        return [float(loss) for loss in [*losses, step(x, y), step(x, y)]]

    np.testing.assert_allclose(story(nl.jit), story(lambda f: f), rtol=1e-4)


def test_it_traces_once_and_a_new_rate_or_float_compiles_nothing():
    traces, w, optimizer = [], nl.Variable(1.0), nl.SGD(0.5)

    @nl.jit
    def step(slope):
        traces.append(1)
        (w * slope).backward()
        optimizer.step(w)

    step(1.0)
    optimizer.learning_rate = 0.25
    step(2.0)
    assert (w.item(), len(traces)) == (0, 1)


def test_globals_closures_objects_and_arrays_are_watched(monkeypatch):
    @dataclass
    class Settings:
        shift: float

    settings, table, array = Settings(0), {"factors": [1]}, np.zeros(3)

    def helper(x):
        return x * SCALE

    function = nl.jit(lambda x: (helper(x) * table["factors"][-1] + settings.shift + array)[0, 0])
    assert function(ONES).item() == 2
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3.0)
    assert function(ONES).item() == 3
    settings.shift = 10
    assert function(ONES).item() == 13
    table["factors"].append(2)
    assert function(ONES).item() == 16
    array[0] = 100
    assert function(ONES).item() == 116


def test_switching_between_training_and_inference():
    dropout, x = nl.Dropout(0.5), np.ones((10, 10))
    function = nl.jit(lambda x, training=None: dropout(x, training=training).min())
    assert [function(x).item(), function(x, training=False).item()] == [0, 1]
    with nl.no_grad():
        assert [function(x).item(), function(x, training=True).item()] == [1, 0]


def test_gradients_cross_the_boundary_in_both_directions():
    w = nl.Variable([1.0, 2.0])
    accumulate = nl.jit(lambda factor: (w * w * factor).sum().backward())
    w.sum().backward()
    for factor in 1.0, 2.0:
        accumulate(factor)
    kept = w.grad
    nl.jit(lambda: nl.SGD(1.0).step(w))()
    accumulate(0.0)
    assert (kept.numpy().tolist(), w.numpy().tolist()) == ([7, 13], [-6, -11])
    assert w.grad.numpy().tolist() == [0, 0]


def test_the_gradient_of_an_input():
    @nl.jit
    def slope(x):
        x = nl.tensor(x, requires_grad=True)
        (x**3).sum().backward()
        return x.grad

    assert slope([1.0, 2.0]).numpy().tolist() == [3, 12]
    x = nl.tensor([1.0, 2.0], requires_grad=True)
    nl.jit(lambda doubled: doubled.sum().backward())(2 * x)
    assert x.grad.numpy().tolist() == [2, 2]


def test_backward_through_a_compiled_result_is_refused():
    w = nl.Variable(1.0)
    with pytest.raises(nl.TracingError, match="Move backward"):
        (nl.jit(lambda: w * 2)() + w).backward()
    assert w.grad is None


def test_updates_in_place_spare_earlier_readings_and_can_swap():
    a, b = nl.Variable(np.arange(40.0).reshape(5, 8)), nl.Variable(np.zeros((5, 8)))

    @nl.jit
    def swap():
        old = a.read()
        a.assign(b)
        b.assign(old[::-1])
        return old

    swap()
    seen = b.reshape(-1)
    returned = swap()
    np.testing.assert_array_equal(a, np.arange(40).reshape(5, 8)[::-1])
    np.testing.assert_array_equal(seen, a.flatten())
    assert not returned.any()


def test_branching_on_a_value_raises_at_the_users_line():
    @nl.jit
    def function(x):
        if x.sum() > 0:
            return x
        return -x

    with pytest.raises(nl.TracingError, match=r"nl\.where") as raised:
        function(ONES)
    assert "if x.sum() > 0:" in [frame.line for frame in traceback.extract_tb(raised.tb)]


def test_random_numbers_from_numpy_are_refused_but_may_start_weights(random):
    for draw in np.random.random, random.random, lambda shape: np.random.rand():
        with pytest.raises(nl.TracingError, match=r"nl\.random"):
            nl.jit(lambda x, draw: x * draw(x.shape))(ONES, draw)
    layer = nl.Dense(2, kernel_initializer=np.random.random)
    np.testing.assert_allclose(nl.jit(layer)(ONES), layer(ONES), rtol=1e-6)


def test_a_placeholder_that_escaped_says_so():
    kept = []
    nl.jit(kept.append)(ONES)
    with pytest.raises(nl.TracingError, match="left over"):
        kept[0] + 1


@pytest.mark.parametrize("label", [3, -1, 2**30])
def test_a_bad_label_raises_and_changes_nothing(label):
    net, optimizer = nl.Sequential([nl.BatchNormalization(), Net()]), nl.Adam()

    @nl.jit
    def step(x, y):
        nl.cross_entropy(net(x), y).backward()
        optimizer.step(net)

    x = np.arange(80.0).reshape(4, 20)
    step(x, [0, 1, 2, 0])
    before = net.get_weights()
    with pytest.raises(nl.OutOfRangeError, match=f"Label {label} is out of range for 3"):
        step(x, [0, 1, label, 0])
    np.testing.assert_equal(net.get_weights(), before)
    assert optimizer.iterations.item() == 1


def test_structures_methods_and_nesting():
    class Scaler:
        factor = 2

        @nl.jit
        def apply(self, pair, *, power):
            inner = nl.jit(lambda x: x**power)
            return {"both": (inner(pair["a"]) * self.factor, [pair["b"], "text"])}

    result = Scaler().apply({"a": nl.tensor(3.0), "b": ONES.T}, power=2)["both"]
    assert (result[0].item(), result[1][0].shape, result[1][1]) == (18, (3, 4), "text")


def test_endless_retracing_warns():
    function = nl.jit(lambda x, number: x if number else -x)
    with pytest.warns(UserWarning, match="traced 64 times"):
        [function(ONES, number) for number in range(70)]


def test_the_callers_floating_point_mode_is_restored():
    nl.jit(nl.exp)(ONES)
    assert np.float32(1e-38) * np.float32(0.01) > 0


def test_many_threads_can_call_at_once(random):
    weights = random.standard_normal((300, 300), np.float32)
    functions = [nl.jit(lambda x: x @ weights) for _ in range(2)]
    inputs = random.standard_normal((40, 64, 300), np.float32)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: functions[n % 2](inputs[n]).numpy(), range(40)))
    np.testing.assert_allclose(results, inputs @ weights, atol=1e-3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on():
    function, x = nl.jit(lambda x: (x @ x).mean()), np.ones((200, 200))
    function(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(function(x) + function(x[:99, :99])) - 200)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 99


def test_a_global_with_the_name_of_an_attribute_is_not_watched(monkeypatch):
    weight, optimizer, traces = nl.Variable(1.0), nl.SGD(0.1), itertools.count()

    @nl.jit
    def train():
        next(traces)
        (weight * sum(globals()["rate"] for _ in "x")).backward()

    @nl.jit
    def apply():
        next(traces)
        optimizer.step(weight)

    for step in range(3):
        monkeypatch.setitem(globals(), "step", step)  # as a loop in a script does
        monkeypatch.setitem(globals(), "rate", min(step, 1))
        train()
        apply()
    assert next(traces) == 3
    assert weight.item() == pytest.approx(0.8)


def test_a_method_that_is_replaced_on_one_layer_is_noticed():
    model, x = nl.Sequential([nl.Flatten()]), np.ones((1, 2), np.float32)
    model.predict(x)
    model.layers[0].forward = lambda x: 2 * x
    assert model.predict(x).tolist() == [[2, 2]]
