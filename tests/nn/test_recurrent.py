"""Recurrent layers against PyTorch, and `scan` compiled against its plain Python loop."""

import copy

import numpy as np
import pytest
from comparing import assert_close, assert_like_pytorch, assert_runs_alike, with_gradients

import netling as nl
from netling.core.mode import switched
from netling.core.tensor import Tensor
from netling.core.tracing import Trace


def their_weights(kind, kernel, recurrent, bias):
    import torch

    def ordered(weight):
        gates = weight.chunk(3, -1)
        return torch.cat([gates[1], gates[0], gates[2]], -1) if kind == "GRU" else weight

    biases = bias if kind == "GRU" else (bias, 0 * bias)
    return [ordered(kernel).T, ordered(recurrent).T, *map(ordered, biases)]


@pytest.mark.parametrize("kind", ["SimpleRNN", "LSTM", "GRU"])
@pytest.mark.parametrize("seed", range(4))
def test_stacked_layers_with_padding(kind, seed):
    random = np.random.default_rng([seed, len(kind)])
    both_ways, whole, padded = seed % 2 == 1, seed in (0, 3), seed > 0
    rows, steps, values, units = (int(random.integers(1, most)) for most in (40, 12, 20, 40))
    x = random.standard_normal((rows, steps, values), np.float32)
    lengths = random.integers(1, steps + 1, rows) if padded else np.full(rows, steps)
    x[np.arange(steps) >= lengths[:, None]] = 0
    layers = [getattr(nl, kind)(units, return_sequences=each) for each in (True, whole)]
    layers = list(map(nl.Bidirectional, layers)) if both_ways else layers
    model = nl.Sequential([nl.Input(x.shape[1:]), *[nl.Masking()] * padded, *layers])
    model.set_weights([0.3 * random.standard_normal(each.shape) for each in model.weights])

    def run(x, *weights):
        import torch
        from torch.nn.utils import rnn

        theirs = getattr(torch.nn, kind.removeprefix("Simple"))
        theirs = theirs(values, units, 2, bidirectional=both_ways).double()
        given = [
            w for n in range(0, len(weights), 3) for w in their_weights(kind, *weights[n:][:3])
        ]
        named = dict(zip(theirs.state_dict(), given, strict=True))
        packed = rnn.pack_padded_sequence(x, lengths, True, False)
        outputs, state = torch.func.functional_call(theirs, named, (packed,))
        if whole:
            return rnn.pad_packed_sequence(outputs, True, total_length=steps)[0]
        return torch.cat(list((state[0] if kind == "LSTM" else state)[-1 - both_ways :]), -1)

    assert_like_pytorch(model, x, lambda functional: run)


class OddCell(nl.Layer):
    """Inner layers, weights that are computed on, a scan within, and an output beside the state."""

    state_size = 6, 3

    def __init__(self):
        super().__init__()
        self.mix, self.norm, self.out = nl.Dense(6), nl.LayerNormalization(), nl.Dense(3)
        self.decay = self.add_weight([6], "he_normal")

    def forward(self, x, state):
        wide, narrow = state
        wide = wide * nl.sigmoid(self.decay) + self.norm(self.mix(nl.concatenate([x, narrow], 1)))
        (total,), _ = nl.scan(
            lambda total, row: ([nl.tanh(total[0] * self.decay[0] + row[0])], []),
            [x[:, 0]],
            [wide.T],
        )
        return wide[:, ::2] * total[:, None], (wide, nl.tanh(self.out(wide)))


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_cell_of_ones_own_has_the_same_gradients_compiled(steps, backwards, random):
    x = random.standard_normal((7, steps, 4), np.float32)
    x[2, 3:] = 0
    model = nl.Sequential([nl.Masking(), nl.RNN(OddCell(), go_backwards=backwards)])
    eager = with_gradients(model, x)
    assert_close(with_gradients(model, x, nl.jit), eager)
    assert_close(with_gradients(model, x, nl.jit(device="jax")), eager)


def test_random_numbers_and_counters_in_a_step_move_on(random):
    def run(x):
        def step(state, rows):
            total, count = state
            return [total + rows[0] * nl.random.uniform(3), count + 1], [
                total,
                count,
                rows[0][::-1],
            ]

        return sum(nl.scan(step, [x[0], 0], [x], reverse=True), ())

    x, results = random.standard_normal((6, 3), np.float32), []
    for function in lambda x: run(nl.tensor(x)), nl.jit(run):
        nl.seed(1)
        results.append([each.numpy() for _ in range(2) for each in function(x)])
    assert_close(*results)


def test_the_graph_does_not_grow_with_the_length():
    def nodes(steps):
        trace, layer = Trace(), nl.LSTM(8)
        with switched("trace", trace):
            layer(Tensor(trace.add_input((4, steps, 3), np.dtype("float32")))).sum().backward()
        bodies = [each.attributes["body"] for each in trace.graph.nodes if each.operation == "loop"]
        return [len(graph.nodes) for graph in (trace.graph, *bodies)]

    assert nodes(5) == nodes(5000)


def test_a_sequence_continues_from_its_state(random):
    layer, x = nl.LSTM(5, return_state=True), random.standard_normal((3, 8, 2), np.float32)
    _, *state = layer(x[:, :5])
    assert_close(map(np.asarray, layer(x[:, 5:], initial_state=state)), map(np.asarray, layer(x)))


def text_model(last):
    return nl.Sequential(
        [
            nl.Embedding(11, 6, "he_normal", mask_zero=True),
            nl.Dropout(0.1),
            nl.Bidirectional(nl.GRU(5, return_sequences=True)),
            nl.Dense(4, "tanh"),
            last,
        ]
    )


@pytest.mark.parametrize(
    "last", [nl.GlobalAveragePooling1D, nl.GlobalMaxPool1D, lambda: nl.LSTM(3)]
)
def test_padding_changes_nothing(last):
    model = text_model(last())
    expected = model.predict([[3, 1, 4]])
    assert_close(model.predict([[3, 1, 4, 0, 0], [0, 0, 3, 1, 4]]), [expected[0]] * 2)
    assert not model.predict([[0, 0, 0, 0, 0]]).any()


def test_padding_counts_in_no_loss_or_metric():
    model = text_model(nl.Dense(3))
    model.compile("adam", "cross_entropy", ["accuracy"])
    expected = model.evaluate([[3, 1, 4]], [[0, 1, 2]])
    assert model.evaluate([[3, 1, 4, 0]], [[0, 1, 2, 0]]) == pytest.approx(expected, abs=1e-6)


def test_a_network_of_all_sequence_layers_runs_alike_everywhere(random, tmp_path):
    model = text_model(nl.Conv1D(4, 2, padding="causal"))
    model.add(nl.SimpleRNN(4, return_sequences=True, go_backwards=True, dropout=0.2))
    model.add(nl.LSTM(3))
    assert_runs_alike(model, random.integers(0, 11, (8, 7)).astype(np.float32), tmp_path)


def test_an_embedding_matches_pytorch(random):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    layer, tokens = nl.Embedding(9, 20), random.integers(0, 9, (6, 5))
    nl.jit(lambda x: nl.square(layer(x)).sum().backward())(tokens)
    table = torch.tensor(layer.embeddings.numpy(), requires_grad=True)
    torch.nn.functional.embedding(torch.tensor(tokens), table).square().sum().backward()
    assert_close([layer.embeddings.grad.numpy()], [table.grad.numpy()])


@pytest.mark.parametrize("token", [11, -1, 2**31 + 5, 0.5])
def test_a_token_out_of_range_is_an_error_and_nothing_is_learnt(token):
    model, x = text_model(nl.LSTM(1)), np.ones((40, 3))
    model.compile("adam", "mse")
    model.predict(x)
    before, x[-1, 1] = model.get_weights(), token
    for call in (
        lambda: model.predict(x),
        lambda: model.fit(x, x[:, 0], verbose=0),
        lambda: model(x),
    ):
        with pytest.raises(nl.InputError, match=r"out of range|whole numbers"):
            call()
    assert_close(model.get_weights(), before, 0)


def test_a_missing_axis_is_explained():
    with pytest.raises(nl.InputError, match="return_sequences=True"):
        nl.Sequential([nl.Input((5, 2)), nl.LSTM(4), nl.LSTM(4)])


@pytest.mark.parametrize(
    "make", [nl.BatchNormalization, lambda: nl.Conv1D(3, 3, padding="same", dilation_rate=2)]
)
def test_padding_reaches_no_real_step_through_a_window_or_the_batch(make):
    model = nl.Sequential([nl.Input((4,)), nl.Embedding(9, 3, "he_normal", True), make()])
    clone, tokens = copy.deepcopy(model), np.array([[3, 1, 4, 1], [5, 8, 2, 6]])
    short, padded = (nl.Sequential(each.layers) for each in (model, clone))
    found = nl.jit(padded)(np.pad(tokens, [(0, 0), (1, 2)]))
    assert_close([found.numpy()[:, 1:-2]], [short(tokens).numpy()])
    assert_close(padded.get_weights(), short.get_weights())


def test_normalization_adapts_to_real_steps_only():
    model = nl.Sequential([nl.Masking(-9), nl.Normalization(), nl.GRU(1)])
    model.compile("adam", "mse")
    model.fit([[[1.0], [5.0], [-9.0]], [[3.0], [-9.0], [-9.0]]], [0, 1], verbose=0)
    assert_close(model.layers[1].get_weights(), [[3], [8 / 3]])
    with pytest.raises(nl.InputError, match="mask_value"):
        nl.Masking(np.nan)  # which equals nothing


class TokenCell(nl.Layer):
    state_size = 3

    def __init__(self):
        super().__init__()
        self.table, self.decay = nl.Embedding(1000, 3), self.add_weight([3], "he_normal")

    def forward(self, x, state):
        output = nl.tanh(self.table(x[:, 0]) + x * state[0] * self.decay)
        return output, [output]


def test_a_tables_gradient_is_not_added_whole_in_each_step(random):
    layer, x = nl.Bidirectional(nl.RNN(TokenCell())), random.integers(0, 3, (4, 6, 1), np.int32)
    x = x.astype(np.float32)
    assert_close(with_gradients(layer, x, nl.jit), with_gradients(layer, x))
    assert layer.layer.cell.output_shape == (3,)
    trace = Trace()
    with switched("trace", trace):
        layer(Tensor(trace.add_input(x.shape, x.dtype))).sum().backward()
    assert [each.operation for each in trace.graph.nodes].count("scatter_add") == 2


@pytest.mark.parametrize("layer", [nl.LSTM(2), nl.GRU(2, return_sequences=True), nl.Conv1D(2, 2)])
def test_a_batch_of_no_rows(layer):
    x = np.zeros((0, 3, 2), np.float32)
    for found, wanted in zip(
        *(with_gradients(layer, x, w) for w in (nl.jit, copy.copy)), strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_misuse_is_explained():
    class Forgetful(nl.Layer):
        state_size = 2

        def forward(self, x, state):
            return x + state[0]

    x = np.ones((2, 3, 2))
    with pytest.raises(nl.InputError, match="its output and its next state"):
        nl.RNN(Forgetful())(x)
    with pytest.raises(nl.InputError, match="initial_state needs"):
        nl.Bidirectional(nl.GRU(2))(x, initial_state=x[:, 0])
    with pytest.raises(nl.InputError, match=r"LSTM has no option 'input_shape'\. Put nl\.Input"):
        nl.LSTM(2, input_shape=(3, 2))


def test_a_mask_goes_into_compiled_functions_and_comes_out():
    table, layer, tokens = nl.Embedding(5, 2, "he_normal", True), nl.GRU(2), np.array([[1, 2, 0]])
    with nl.no_grad():
        expected = layer(table(tokens[:, :2])).numpy()
        found = layer(nl.jit(table)(tokens)), nl.jit(layer)(table(tokens))
    assert_close([each.numpy() for each in found], [expected] * 2)


def test_a_loss_of_ones_own_pairs_each_real_step_with_its_target():
    model = text_model(nl.Dense(1))
    model.compile("adam", lambda predictions, targets: abs(predictions[..., 0] - targets), ["mae"])
    scores = model.evaluate([[3, 1, 0]], [[0.0, 1.0, 5.0]], batch_size=1)
    assert scores["loss"] == pytest.approx(scores["mae"])


def test_the_summary_has_one_row_for_a_recurrent_layer(capsys):
    nl.Sequential([nl.Input((5, 2)), nl.LSTM(4)]).summary()
    (row,) = capsys.readouterr().out.splitlines()[3:-2]
    assert row.split()[-3:] == ["(None,", "4)", "112"]
