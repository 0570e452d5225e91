"""Updates of an embedding that touch only the rows of the batch."""

import numpy as np
import pytest

import netling as nl
from netling.backends.cpu import program
from netling.backends.cpu.passes import simplify, sparse_updates
from netling.core.indexing import gather

ROWS = 20_000


class SignDescent(nl.Optimizer):
    def update(self, weight, gradient, state):
        return weight - state.rate * nl.where(gradient > 0, 1, nl.where(gradient < 0, -1, 0))


OPTIMIZERS = {  # each with whether a zero gradient changes nothing
    "sgd": (lambda: nl.SGD(0.1), True),
    "schedule": (lambda: nl.SGD(nl.CosineDecay(0.1, 9)), True),
    "adagrad": (lambda: nl.Adagrad(0.1), True),
    "clipvalue": (lambda: nl.Adagrad(0.1, clipvalue=0.01), True),
    "clipnorm": (lambda: nl.SGD(0.1, global_clipnorm=0.1), True),
    "own": (lambda: SignDescent(0.1), True),
    "lazy adamw": (lambda: nl.AdamW(0.1, lazy=True), True),
    "lazy ranger": (lambda: nl.Ranger(0.1, sync_period=2, lazy=True), True),
    "momentum": (lambda: nl.SGD(0.1, momentum=0.9), False),
    "decay": (lambda: nl.SGD(0.1, weight_decay=0.1), False),
    "adam": (lambda: nl.Adam(0.1), False),
    "no epsilon": (lambda: nl.Adagrad(0.1, epsilon=0), False),
}


@pytest.fixture
def rewritten(monkeypatch):
    """Whether the pass changed each graph that it was given."""
    changes = []

    def watched(graph):
        result = sparse_updates.sparse_updates(graph)
        changes.append(result is not graph)
        return result

    monkeypatch.setattr(simplify, "sparse_updates", watched)
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    return changes


def trained(optimizer, wrap, row_shape=(5,), uses=1):
    random = np.random.default_rng(0)
    table = nl.Variable(random.normal(size=(ROWS, *row_shape)))

    @wrap
    def step(tokens):
        sum(nl.sin(table[tokens[use]] + use).sum() for use in range(uses)).backward()
        optimizer.step(table)

    for _ in range(4):  # few different tokens, so most are repeated
        step(random.choice([0, 1, 7, 500, 501, 9000, ROWS - 1], (uses, 3, 2)))
    return [each.numpy() for each in (table, *optimizer.slots[table].values())]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_is_sparse_exactly_where_that_changes_nothing(name, rewritten):
    make, is_sparse = OPTIMIZERS[name]
    for ours, eager in zip(trained(make(), nl.jit), trained(make(), lambda f: f), strict=True):
        np.testing.assert_allclose(ours, eager, rtol=1e-4, atol=1e-5)
    assert any(rewritten) == is_sparse


@pytest.mark.parametrize("name", ["adam", "momentum", "decay"])
@pytest.mark.parametrize(("row_shape", "uses"), [((32,), 1), ((45,), 2), ((2, 33), 1)])
def test_a_compact_gradient_changes_no_bit(name, row_shape, uses, monkeypatch):
    results, changes = [], []
    for rewrite in sparse_updates.compact_gradients, lambda graph: graph:

        def compact_gradients(graph, rewrite=rewrite):
            changes.append((result := rewrite(graph)) is not graph)
            return result

        monkeypatch.setattr(simplify, "compact_gradients", compact_gradients)
        monkeypatch.setattr(program, "_programs", type(program._programs)())
        results.append(trained(OPTIMIZERS[name][0](), nl.jit, row_shape, uses))
    assert any(changes)
    for compact, dense in zip(*results, strict=True):
        np.testing.assert_array_equal(compact, dense)


@pytest.mark.parametrize(("row_shape", "uses"), [((), 1), ((1,), 2), ((19,), 3), ((2, 3), 1)])
def test_sparse_and_dense_updates_agree_in_every_bit(row_shape, uses, rewritten, monkeypatch):
    sparse = trained(nl.Adagrad(0.1), nl.jit, row_shape, uses)
    assert any(rewritten)
    monkeypatch.setattr(simplify, "sparse_updates", lambda graph: graph)
    program._programs.clear()
    np.testing.assert_equal(sparse, trained(nl.Adagrad(0.1), nl.jit, row_shape, uses))


@pytest.mark.parametrize("name", ["sgd", "adagrad", "lazy adamw", "lazy ranger"])
def test_threads_that_write_rows_back_lose_no_repeated_one(name, monkeypatch):
    def table_after_steps(threads):
        nl.set_threads(threads)
        random, optimizer = np.random.default_rng(0), OPTIMIZERS[name][0]()
        table = nl.Variable(random.normal(size=(ROWS, 75)))

        @nl.jit
        def step(tokens):
            nl.sin(gather(table.read(), tokens)).sum().backward()
            optimizer.step(table)

        for _ in range(5):  # those out of range are clamped
            step(random.choice([-1, 0, 3, 4, ROWS - 1, ROWS + 5, *range(50, 900)], 4000))
        return table.numpy()

    shared = table_after_steps(3)
    monkeypatch.setattr(simplify, "sparse_updates", lambda graph: graph)
    program._programs.clear()
    np.testing.assert_equal(shared, table_after_steps(1))


def test_a_gradient_that_is_read_stays_whole():
    table = nl.Variable(np.ones((ROWS, 2)))

    @nl.jit
    def step(tokens):
        table[tokens].sum().backward()
        gradient, before = table.grad, table + 0
        nl.SGD(0.5).step(table)
        return gradient, before

    gradient, before = step(np.array([3, 3, 8]))
    assert gradient.numpy()[:, 0].tolist() == np.bincount([3, 3, 8], minlength=ROWS).tolist()
    assert (before.numpy() == 1).all()


def test_lazy_adam_takes_the_steps_of_pytorchs_sparse_adam():
    torch = pytest.importorskip("torch")
    theirs = torch.nn.Embedding(ROWS, 3, sparse=True)
    table, optimizer = nl.Variable(theirs.weight.detach().numpy()), nl.Adam(0.1, lazy=True)
    their_optimizer = torch.optim.SparseAdam(theirs.parameters(), 0.1)

    @nl.jit
    def step(tokens):
        nl.exp(table[tokens]).sum().backward()
        optimizer.step(table)

    for tokens in np.random.default_rng(0).integers(12, size=(6, 5)):
        step(tokens)
        their_optimizer.zero_grad()
        theirs(torch.tensor(tokens)).exp().sum().backward()
        their_optimizer.step()
    np.testing.assert_allclose(table.numpy(), theirs.weight.detach().numpy(), atol=1e-4)


def test_fit_is_sparse_and_the_same_on_any_number_of_threads(rewritten):
    x, weights = np.random.default_rng(0).integers(ROWS, size=(700, 6)), []
    for threads, eagerly in (1, False), (3, False), (1, True):
        nl.set_threads(threads)
        nl.seed(0)
        model = nl.Sequential([nl.Embedding(ROWS, 16), nl.Flatten(), nl.Dense(1)])
        model.compile(nl.Adagrad(0.05, 1e-3), "mse", run_eagerly=eagerly)
        model.fit(x, x[:, 0] % 2, epochs=2, batch_size=256, verbose=0)
        weights.append(model.weights[0].numpy())
    assert any(rewritten)
    np.testing.assert_equal(weights[0], weights[1])
    np.testing.assert_allclose(weights[0], weights[2], atol=1e-5)


def test_fit_does_not_copy_the_embedding_in_each_call(monkeypatch):
    sizes, schedule = [], program.schedule_graph

    def watched(*arguments):
        calls, buffers = schedule(*arguments)
        sizes.extend(np.prod(getattr(call.kernel, "shape", 0)) for call in calls)
        return calls, buffers

    monkeypatch.setattr(program, "schedule_graph", watched)
    model = nl.Sequential([nl.Embedding(ROWS + 1, 4), nl.Flatten(), nl.Dense(1)])
    model.compile("adagrad", "mse")
    model.fit(np.arange(150).reshape(50, 3), np.ones(50), batch_size=16, verbose=0)
    assert 0 < max(sizes) < ROWS
