"""Comparing a layer's results and gradients between engines."""

import copy

import numpy as np
import pytest

import netling as nl
from netling.core.dtypes import as_array


def assert_close(actual, expected, tolerance=1e-4):
    for found, wanted in zip(actual, expected, strict=True):
        slack = tolerance * max(np.abs(wanted).max(), 1e-3)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=slack)


def mixing_for(shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def with_gradients(layer, x, wrap=lambda function: function):
    """The output, the input's gradient and each weight's."""
    mixing = mixing_for(layer(x, training=False).shape)

    def run(x, mixing):
        x = nl.tensor(x, requires_grad=True)
        output = layer(x)
        (output * mixing).sum().backward()
        results = [output, x.grad]
        results += [0 * w if w.grad is None else w.grad for w in layer.trainable_weights]
        layer.zero_grad()
        return results

    return [each.numpy() for each in wrap(run)(x, mixing)]


def assert_like_pytorch(layer, x, theirs):
    """`theirs(torch.nn.functional)` is a function of the input and the layer's weights."""
    eager, compiled = with_gradients(layer, x), with_gradients(layer, x, nl.jit)
    assert_close(compiled, eager)
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    arrays = [x, *(weight.numpy() for weight in layer.trainable_weights)]
    inputs = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    output = theirs(torch.nn.functional)(*inputs)
    (output * torch.tensor(mixing_for(output.shape))).sum().backward()
    expected = [output.detach().numpy(), *(each.grad.numpy() for each in inputs)]
    assert_close(eager, expected)
    assert_close(compiled, expected)


def assert_runs_alike(model, x, folder):
    """Training on NumPy, native code and JAX; predicting from a saved file and from ONNX."""
    y, trained = mixing_for(model.predict(x).shape), []
    for options in {"run_eagerly": True}, {"device": "jax"}, {}:
        clone = copy.deepcopy(model)
        clone.compile(nl.SGD(0.1), "mse", **options)
        clone.fit(x, y, epochs=2, batch_size=len(x) // 2, verbose=0)
        trained.append(clone.get_weights())
        assert_close(trained[-1], trained[0], 1e-3)
    assert not np.allclose(trained[0][0], model.get_weights()[0])
    clone.save(folder / "model.netling")
    np.testing.assert_array_equal(nl.load(folder / "model.netling").predict(x), clone.predict(x))
    clone.export_onnx(folder / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "model.onnx")
    for rows in x, x[:1]:
        assert_close(session.run(None, {"input": rows}), [clone.predict(rows)])


def to_onnx(function, *examples, free_rows=False):
    """An ONNX model of a function. With `free_rows`, the inputs' first axis may have any length."""
    from netling.backends.onnx import Builder, export, lowering, symbolic

    builder, arrays = Builder(), [as_array(each) for each in examples]
    inputs = [
        builder.input(f"input_{index}", x.dtype, ("rows", *x.shape[1:]) if free_rows else x.shape)
        for index, x in enumerate(arrays)
    ]
    if free_rows:
        outputs = export.add_function(builder, function, inputs, [x.shape[1:] for x in arrays])
    else:
        trace = export._trace(function, [(x.shape, x.dtype) for x in arrays])
        graph = symbolic.symbolic_graph([export._only_outputs(trace)], [0])
        values = lowering.Lowering(builder, builder.integers(0)).run(graph, inputs)
        outputs = [(values[node], node.shape) for node in graph.outputs]
    for index, output in enumerate(outputs):
        builder.output(f"output_{index}", *output)
    return builder.finish()
