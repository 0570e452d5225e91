"""Threads that share a model get what each would get alone."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netling as nl

X = np.random.default_rng(0).normal(size=(600, 5)).astype("f4")
Y = X[:, :1].copy()


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def network(*more):
    nl.seed(0)
    model = nl.Sequential([nl.Dense(8, "tanh"), nl.BatchNormalization(), *more, nl.Dense(1)])
    model.compile("adam", "mse", ["mae"])
    return model


def batches(y):
    return ((X[start : start + 100], y[start : start + 100]) for start in range(0, 600, 100))


LOOKS = [
    lambda model, n: model.evaluate(X, Y + n)["loss"],
    lambda model, n: model.evaluate(batches(Y + n))["loss"],
    lambda model, n: model.predict(X + n),
    lambda model, n: model.predict(X[n : n + 1]),
    lambda model, n: model.predict(batches(Y)),
    lambda model, n: model(X + n).numpy(),
]


@pytest.mark.parametrize("first", range(len(LOOKS)))
def test_a_fresh_model_serves_many_threads(first):
    jobs = [(LOOKS[first], n) for n in range(8)] + [(look, n) for n in range(6) for look in LOOKS]
    alone = network()
    expected = [look(alone, n) for look, n in jobs]
    model = network()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda job: job[0](model, job[1]), jobs))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


class AfterEachBatch(nl.Callback):
    def __init__(self, action):
        self.action = action

    def on_train_batch_end(self, batch, logs):
        self.action()


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("where", ["callback", "thread that a callback awaits", "thread"])
def test_evaluate_leaves_a_fit_alone(where, is_stream):
    def fit(model, action):
        data = (list(batches(Y)),) if is_stream else (X, Y)
        options = {"validation_data": list(batches(Y)), "callbacks": [AfterEachBatch(action)]}
        run = model.fit(*data, epochs=3, batch_size=100, verbose=0, **options)
        return run.history, [each.tolist() for each in model.get_weights()]

    def noise(x):
        return x + nl.random.normal(x.shape, std=0.1)

    expected, model = fit(network(noise), lambda: None), network(noise)
    futures, is_done = [], threading.Event()

    def look():
        return [each(model, 50) for each in LOOKS[:2]]

    def keep_looking():
        while not is_done.is_set():
            look()

    with ThreadPoolExecutor(1) as pool:
        actions = {
            "callback": look,
            "thread that a callback awaits": lambda: pool.submit(look).result(30),
            "thread": lambda: futures or futures.append(pool.submit(keep_looking)),
        }
        try:
            assert fit(model, actions[where]) == expected
        finally:
            is_done.set()
    for future in futures:
        future.result()


def test_a_second_fit_at_once_is_refused():
    model = network()

    def fit_again():
        with ThreadPoolExecutor(1) as pool, pytest.raises(nl.InputError, match="Another thread"):
            pool.submit(model.fit, X, Y).result(30)

    model.fit(X, Y, batch_size=600, callbacks=[AfterEachBatch(fit_again)], verbose=0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(model.fit, X, Y, verbose=0).result(30).epochs == 1
