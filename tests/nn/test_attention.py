"""Attention and position layers against PyTorch and their equations."""

import numpy as np
import pytest
from comparing import assert_close, assert_like_pytorch

import netling as nl
from netling.nn import attention
from netling.training.prediction import suitable_batch

X = np.random.default_rng(0).standard_normal((3, 5, 8), np.float32)


@pytest.mark.parametrize(("causal", "steps"), [(False, 5), (True, 5), (True, 130)])
def test_multi_head_attention_and_its_gradients(causal, steps, random):
    class SelfAttention(nl.Layer):
        def __init__(self):
            super().__init__()
            self.attention = nl.MultiHeadAttention(2, 3, value_dim=4, use_bias=False)

        def forward(self, x):
            return self.attention(x, use_causal_mask=causal)

    def theirs(functional):
        def attend(x, *kernels):
            heads = (x[:, None] @ kernel.transpose(0, 1) for kernel in kernels[:3])
            result = functional.scaled_dot_product_attention(*heads, is_causal=causal)
            return (result @ kernels[3]).sum(1)

        return attend

    assert_like_pytorch(SelfAttention(), random.standard_normal((3, steps, 8), np.float32), theirs)


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_block_is_pytorchs_encoder_layer(norm_first, tmp_path):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from safetensors.torch import save_file

    theirs = torch.nn.TransformerEncoderLayer(
        8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=norm_first
    )
    for weight in theirs.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    save_file(torch.nn.Sequential(theirs).state_dict(), tmp_path / "weights")
    model = nl.Sequential([nl.Input((5, 8)), nl.TransformerBlock(2, 12, norm_first=norm_first)])
    model.load_pytorch_weights(tmp_path / "weights")
    assert_close([model.predict(X)], [theirs(torch.tensor(X)).detach().numpy()])


def test_a_causal_block_sees_no_later_step():
    block, changed = nl.TransformerBlock(2, causal=True), X.copy()
    changed[:, 3:] = 1e4
    np.testing.assert_array_equal(block(X).numpy()[:, :3], block(changed).numpy()[:, :3])


@pytest.mark.parametrize(("queries", "keys"), [(64, 64), (101, 70), (70, 101), (300, 300), (65, 1)])
def test_long_causal_attention_skips_only_what_is_masked(queries, keys, random):
    layer = nl.MultiHeadAttention(2, 4)
    query, value = (nl.Variable(random.normal(size=(2, steps, 6))) for steps in (queries, keys))
    shapes = [
        {},
        {"query_mask": (2, queries)},
        {"value_mask": (2, keys)},
        {"attention_mask": (2, queries, keys)},
        {"attention_mask": (1, 2, 1, keys)},
        {"attention_mask": (queries, 1)},
    ]
    for masks in ({name: random.random(n) < 0.7 for name, n in each.items()} for each in shapes):
        skipping = layer(query, value, use_causal_mask=True, **masks)
        whole, scores = layer(
            query, value, use_causal_mask=True, return_attention_scores=True, **masks
        )
        assert scores.shape == (2, 2, queries, keys)
        ours, expected = (
            [each.numpy() for each in (y, *nl.grad(nl.sin(y).sum(), [query, value]))]
            for y in (skipping, whole)
        )
        assert_close(ours, expected)


def test_a_long_causal_model_computes_little_over_half_of_the_scores(monkeypatch):
    sizes, softmax = [], attention.softmax
    monkeypatch.setattr(attention, "softmax", lambda x: sizes.append(x.size) or softmax(x))
    x = np.ones((1, 1000, 2), np.float32)
    nl.MultiHeadAttention(1, 2)(x, use_causal_mask=True)
    assert 0.5 < sum(sizes) / 1000**2 < 0.6


def test_nan_at_padding_and_a_query_without_keys_do_no_harm():
    value, mask = X.copy(), np.array([[True] * 5, [True, True, False, False, False], [False] * 5])
    value[~mask] = np.nan
    layer = nl.MultiHeadAttention(2, 4)
    output, scores = layer(X, value, value_mask=mask, return_attention_scores=True)
    assert_close([output.numpy()[1]], [layer(X[1:2], X[1:2, :2]).numpy()[0]])
    assert_close([scores.numpy().sum(-1)[:, 0, 0]], [np.array([1, 1, 0])])
    output.sum().backward()
    assert all(np.isfinite(weight.grad.numpy()).all() for weight in layer.weights)


def test_an_encoder_and_decoder_with_padding_saves_and_exports(random, tmp_path):
    source, target = nl.Input((6,), "int32"), nl.Input((4,), "int32")
    embedding = nl.Embedding(5, 8, "he_normal", mask_zero=True)
    memory, query = embedding(source), embedding(target)
    contexts = [
        nl.MultiHeadAttention(2, 4)(query=query, value=memory),
        nl.AdditiveAttention()([query, memory]),
        nl.Attention()([query, memory], use_causal_mask=True),
    ]
    model = nl.Model([source, target], nl.Concatenate()([nl.Add()(contexts), query]))
    x = [random.integers(0, 5, (3, length), "int32") for length in (6, 4)]
    model.save(tmp_path / "model.netling")
    np.testing.assert_array_equal(nl.load(tmp_path / "model.netling").predict(x), model.predict(x))
    runtime = pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
    model.export_onnx(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    inputs = {each.name: array for each, array in zip(session.get_inputs(), x, strict=True)}
    assert_close(session.run(None, inputs), [model.predict(x)])


def test_long_sequences_are_predicted_a_few_at_a_time():
    model = nl.Sequential([nl.Input((1024, 2)), nl.MultiHeadAttention(4, 2)])
    assert suitable_batch(model, np.zeros((100, 1024, 2), np.float32)) <= 2  # 16 MB of scores each


def test_position_encoding_is_sines_and_cosines():
    waves = nl.PositionEncoding()(np.zeros((1, 3, 5))).numpy()[0, 2]
    slow, slower = 2 / 10_000**0.4, 2 / 10_000**0.8
    assert_close([waves], [[np.sin(2), np.cos(2), np.sin(slow), np.cos(slow), np.sin(slower)]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nl.MultiHeadAttention(2, 4)(X[:, 0]), "add an Embedding"),
        (lambda: nl.MultiHeadAttention(2, 4)(X, X, X[:, :2]), "query, value, key"),
        (lambda: nl.MultiHeadAttention(2, 4)(X, attention_mask=X[..., 0] > 0), "as value_mask"),
        (lambda: nl.MultiHeadAttention(2, 4)(X, value_mask=X > 0), r"needs shape \(3, 5\)"),
        (lambda: nl.Attention()(X), "one list"),
        (lambda: nl.Attention()([X, X[..., :2]]), "widths are 8 and 2"),
        (lambda: nl.TransformerBlock(3)(X), "multiple of num_heads"),
        (lambda: nl.PositionEmbedding(4)(X), "longer than"),
        (lambda: nl.PositionEmbedding(4)(nl.Masking()(X)), "longer than"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(nl.InputError, match=message):
        call()
