"""Weights from PyTorch give PyTorch's outputs."""

import numpy as np
import pytest
import safetensors.numpy

import netling as nl


@pytest.fixture
def saved(torch, tmp_path):
    from safetensors.torch import save_file

    torch.manual_seed(0)

    def save(module, prefix=""):
        state = {prefix + name: tensor for name, tensor in module.state_dict().items()}
        save_file(state, tmp_path / "weights.safetensors")
        return tmp_path / "weights.safetensors"

    return save


def assert_same_outputs(torch, model, module):
    x = torch.randn(9, 4)
    wanted = module.float().eval()(x).detach().numpy()
    np.testing.assert_allclose(model.predict(x.numpy()), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "prefix", "built"),
    [
        ("float32", "", True),
        ("float16", "module.", False),
        ("bfloat16", "_orig_mod.module.", True),
        ("float64", "net.", False),
    ],
)
def test_a_deep_sequential_of_square_layers(torch, saved, tmp_path, dtype, prefix, built):
    nn, modules, layers = torch.nn, [], [nl.Input(4)] * built
    for _ in range(4):  # enough that module 10 sorts before module 2
        modules += [nn.Linear(4, 4), nn.Tanh(), nn.BatchNorm1d(4), nn.Dropout()]
        layers += [nl.Dense(4, "tanh"), nl.BatchNormalization()]
    module = nn.Sequential(*modules, nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 2, bias=False)))
    tail = nl.Sequential([nl.LayerNormalization(), nl.Dropout(0.1), nl.Dense(2, use_bias=False)])
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -1, 1)
    module(torch.randn(20, 4))  # moves the running statistics
    model = nl.Sequential([*layers, tail])
    report = model.load_pytorch_weights(saved(module.to(getattr(torch, dtype)), prefix))
    assert report.loaded == list(model.named_weights())
    model.save(tmp_path / "model.netling")
    assert_same_outputs(torch, nl.load(tmp_path / "model.netling"), module)


class Net(nl.Model):
    def __init__(self):
        self.out, self.blocks = nl.Dense(2), [nl.Dense(4), nl.Dense(4)]
        self.gain = nl.Variable([1.0, 1.0])

    def forward(self, x):
        return self.out(self.blocks[1](nl.relu(self.blocks[0](x)))) * self.gain


@pytest.mark.parametrize(
    ("last", "names"),
    [
        ("out", None),
        ("head", {"head": "out"}),
        ("head", {"head.weight": "out.kernel", "head.bias": "out.bias"}),
    ],
)
def test_a_subclass_is_matched_by_name(torch, saved, last, names):
    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)])
            self.add_module(last, torch.nn.Linear(4, 2))
            self.gain = torch.nn.Parameter(torch.randn(2))

        def forward(self, x):
            return getattr(self, last)(self.blocks[1](self.blocks[0](x).relu())) * self.gain

    module, model = Twin(), Net()
    assert model.load_pytorch_weights(saved(module), names).fits
    assert_same_outputs(torch, model, module)


@pytest.fixture
def file(tmp_path):
    shapes = {"0.weight": (5, 4), "0.bias": (5,), "2.weight": (3, 5), "extra": (1,)}
    arrays = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(arrays, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


def test_a_misfit_changes_nothing_unless_asked_to(file):
    model = nl.Sequential([nl.Input(4), nl.Normalization(), nl.Dense(5), nl.Dense(2)])
    before = model.get_weights()
    with pytest.raises(nl.ModelFileError, match=r"expected \(5, 2\), but 2.weight") as caught:
        model.load_pytorch_weights(file)
    assert all(map(np.array_equal, before, model.get_weights()))
    report = model.load_pytorch_weights(file, strict=False)
    assert report == caught.value.report
    assert report.loaded == ["layers.1.kernel", "layers.1.bias"]
    assert report.missing == ["layers.0.mean", "layers.0.variance", "layers.2.bias"]
    assert (report.unexpected, list(report.mismatched)) == (["extra"], ["layers.2.kernel"])
    assert (model.layers[1].kernel.numpy() == 1).all()
    assert np.array_equal(model.layers[2].kernel.numpy(), before[4])


@pytest.mark.parametrize("first", [nl.Normalization, lambda: nl.Dense(7)])
def test_a_model_that_the_file_cannot_build_stays_unbuilt(file, first):
    model = nl.Sequential([first(), nl.Dense(3)])
    with pytest.raises(nl.InputError, match="Call the model on some rows first"):
        model.load_pytorch_weights(file, strict=False)
    assert not model.weights


@pytest.mark.parametrize("names", [{"fc": "layers.0"}, {"0": "hidden"}, {"0.bias": "layers.0"}])
def test_wrong_names_are_refused(file, names):
    with pytest.raises(nl.InputError, match="Choose among"):
        nl.Sequential([nl.Input(4), nl.Dense(5)]).load_pytorch_weights(file, names, strict=False)


def test_other_files_are_refused(tmp_path):
    model, path = nl.Sequential([nl.Dense(5)]), tmp_path / "weights.pt"
    with pytest.raises(nl.ModelFileError, match="no file"):
        model.load_pytorch_weights(path)
    path.write_bytes(b"PK\3\4 and so on")
    with pytest.raises(nl.ModelFileError, match="save_file"):
        model.load_pytorch_weights(path)


def shaken(torch, module):
    """With no two weights alike, so that a wrong order shows."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            torch.nn.init.uniform_(
                tensor, 0.5 if "var" in name else -0.4, 1 if "var" in name else 0.4
            )
    return module.eval()


def convolutional_twins(nn):
    return {
        "images": (
            (9, 8, 3),
            [
                nn.Conv2d(3, 4, 3),
                nn.BatchNorm2d(4),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Dropout(),
                nn.BatchNorm1d(36),
                nn.Linear(36, 36),
                nn.Linear(36, 2),
            ],
            [
                nl.Conv2D(4, 3),
                nl.BatchNormalization(),
                nl.relu,
                nl.MaxPool2D(),
                nl.Flatten(),
                nl.Dropout(0.5),
                nl.BatchNormalization(),
                nl.Dense(36),
                nl.Dense(2),
            ],
        ),
        "sequences": (
            (7, 2),
            [nn.Conv1d(2, 3, 2, dilation=2), nn.Flatten(), nn.LayerNorm(15), nn.Linear(15, 2)],
            [nl.Conv1D(3, 2, dilation_rate=2), nl.Flatten(), nl.LayerNormalization(), nl.Dense(2)],
        ),
        "pixels": ((6, 5, 3), [nn.Flatten(), nn.Linear(90, 2)], [nl.Flatten(), nl.Dense(2)]),
        "pooled": (
            (6, 5, 3),
            [nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)],
            [nl.Conv2D(4, 1), nl.GlobalAveragePooling2D(), nl.Dense(2)],
        ),
        "decoder": (
            (4,),
            [
                nn.Linear(4, 24),
                nn.BatchNorm1d(24),
                nn.ReLU(),
                nn.Unflatten(1, (4, 2, 3)),
                nn.Upsample(scale_factor=2),
                nn.ConvTranspose2d(4, 2, 3, 2),
            ],
            [
                nl.Dense(24),
                nl.BatchNormalization(),
                nl.relu,
                nl.Reshape((2, 3, 4)),
                nl.UpSampling2D(),
                nl.Conv2DTranspose(2, 3, 2),
            ],
        ),
    }


@pytest.mark.parametrize("kind", ["images", "sequences", "pixels", "pooled", "decoder"])
def test_convolutions_and_the_dense_layers_beside_them(torch, saved, random, kind):
    shape, modules, layers = convolutional_twins(torch.nn)[kind]
    module = shaken(torch, torch.nn.Sequential(*modules))
    model = nl.Sequential([nl.Input(shape), *layers])
    model.load_pytorch_weights(saved(module))
    x = random.standard_normal((5, *shape), np.float32)
    wanted = module(torch.tensor(x).movedim(-1, 1)).movedim(1, -1).detach()
    np.testing.assert_allclose(model.predict(x), wanted, atol=1e-5)


@pytest.mark.parametrize("transposes", [False, True])
def test_flattening_in_a_forward_of_ones_own(torch, saved, random, transposes):
    class Ours(nl.Model):
        def __init__(self):
            self.fc, self.conv = nl.Dense(2), nl.Conv2D(4, 3)

        def forward(self, x):
            maps = nl.relu(self.conv(x))
            flat = (maps.transpose(0, 3, 1, 2) if transposes else maps).reshape(len(x), -1)
            return self.fc(nl.concatenate([x.mean((1, 2)), flat], 1))

    nn, model = torch.nn, Ours()
    theirs = nn.ModuleDict({"conv": nn.Conv2d(3, 4, 3), "fc": nn.Linear(27, 2)})
    with pytest.raises(nl.InputError, match="Call the model on some rows first"):
        model.load_pytorch_weights(saved(theirs))
    model(x := random.standard_normal((5, 4, 5, 3), np.float32))
    model.load_pytorch_weights(saved(theirs))
    first = torch.tensor(x).movedim(-1, 1)
    wanted = theirs.fc(torch.cat([first.mean((2, 3)), theirs.conv(first).relu().flatten(1)], 1))
    np.testing.assert_allclose(model.predict(x), wanted.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "levels", "both_ways", "style"),
    [
        ("LSTM", 1, False, "attributes"),
        ("GRU", 2, True, "attributes"),
        ("LSTM", 3, True, "names"),
        ("RNN", 2, False, "names"),
        ("GRU", 1, False, "alone"),
        ("LSTM", 2, True, "alone"),
    ],
)
def test_recurrent_stacks(torch, saved, random, kind, levels, both_ways, style):
    nn, wrap = torch.nn, nl.Bidirectional if both_ways else lambda layer: layer
    rnn = getattr(nn, kind)(4, 4, levels, batch_first=True, bidirectional=both_ways)
    fc, embedding = nn.Linear(4 + 4 * both_ways, 2), nn.Embedding(11, 4)
    ours = getattr(nl, kind.replace("RNN", "SimpleRNN"))
    stack = [wrap(ours(4, return_sequences=True)) for _ in range(levels)]
    layers, x = [nl.Embedding(11, 4), *stack, nl.Dense(2)], random.integers(0, 11, (3, 6))
    vectors = embedding(torch.tensor(x)).detach()
    wanted, path = fc(rnn(vectors)[0]), saved(nn.ModuleDict({"e": embedding, "rnn": rnn, "fc": fc}))
    model = nl.Sequential(layers)
    if style == "alone":
        model, x, wanted = nl.Sequential(stack), vectors.numpy(), rnn(vectors)[0]
        model.load_pytorch_weights(saved(rnn))
    elif style == "names":
        model.load_pytorch_weights(
            path, {"e": "layers.0", "rnn": "layers.1", "fc": f"layers.{levels + 1}"}
        )
    else:
        named = nl.Model()
        named.e, named.rnn, named.fc = layers[0], stack if levels > 1 else stack[0], layers[-1]
        named.load_pytorch_weights(path)
    np.testing.assert_allclose(model.predict(x), wanted.detach(), atol=1e-5)


def test_a_stack_with_too_many_levels_is_reported_by_its_own_names(torch, saved):
    with pytest.raises(nl.ModelFileError, match="unexpected in the file: bias_hh_l1"):
        nl.Sequential([nl.LSTM(4)]).load_pytorch_weights(saved(torch.nn.LSTM(4, 4, 2)))
