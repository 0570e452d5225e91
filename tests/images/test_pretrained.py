"""ResNet-18 against one that is written in plain PyTorch, and transfer learning with it."""

import threading
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, ImageDraw

import netling as nl
from netling.images import resnet
from netling.models import transfer

DIGITS = nl.datasets.load("digits")


@pytest.fixture(scope="module")
def imagenet():
    try:
        return resnet.WEIGHTS.path()
    except nl.InputError as error:
        pytest.skip(f"ResNet-18's weights are out of reach: {error}")


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """A folder with random weights of the right names and shapes."""
    random, tensors = np.random.default_rng(0), {}

    def add(convolution, norm, outputs, inputs, size):
        kernel = random.standard_normal((outputs, inputs, size, size), np.float32)
        tensors[f"{convolution}.weight"] = kernel / np.float32(size * inputs**0.5)
        for name in "weight", "bias", "running_mean", "running_var":
            centre = name in ("weight", "running_var")
            tensors[f"{norm}.{name}"] = random.uniform(centre - 0.1, centre + 0.1, outputs)

    add("conv1", "bn1", 64, 3, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, first in (f"layer{stage}.0", inputs), (f"layer{stage}.1", width):
            add(f"{block}.conv1", f"{block}.bn1", width, first, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if first != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, first, 1)
    tensors |= {"fc.weight": random.normal(0, 0.05, (1000, 512)), "fc.bias": random.random(1000)}
    folder = tmp_path_factory.mktemp("weights")
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder / "model.safetensors"


def pytorchs_logits(torch, path, pixels):
    f = torch.nn.functional
    state = {k: torch.tensor(v).float() for k, v in safetensors.numpy.load_file(path).items()}

    def normalized(x, convolution, norm, stride=1):
        kernel = state[f"{convolution}.weight"]
        x = f.conv2d(x, kernel, stride=stride, padding=kernel.shape[2] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return f.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts))

    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = normalized(torch.tensor(x).float().permute(0, 3, 1, 2), "conv1", "bn1", 2)
    x = f.max_pool2d(x.relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in state
        y = normalized(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        x = normalized(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (x + normalized(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return f.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


@pytest.mark.parametrize(("weights", "size"), [("imagenet", (224, 224)), ("untrained", (45, 70))])
def test_the_logits_are_pytorchs(torch, request, random, weights, size):
    path, x = request.getfixturevalue(weights), random.integers(0, 256, (2, *size, 3), np.uint8)
    found = nl.images.resnet18(path.parent).predict(x)
    np.testing.assert_allclose(found, pytorchs_logits(torch, path, x), rtol=0, atol=1e-3)


def kernels(network):
    return [each for each in network.get_weights() if each.ndim == 4]


@pytest.mark.parametrize("helps", [True, False])
def test_fine_tuning_is_kept_only_if_it_helps_and_the_file_holds_all(
    helps, untrained, tmp_path, monkeypatch
):
    data = DIGITS.x[:40], DIGITS.y[:40] % 2
    losses = iter([np.ones(6), np.array([0.7, 0.8, 0.9] * 2 if helps else [0.2, 1.6] * 3)])
    monkeypatch.setattr(transfer._Transfer, "_row_losses", lambda *_: next(losses))
    result = nl.train(data, pretrained=untrained, fine_tune=True, epochs=1)
    result.model.save(tmp_path / "model.netling")
    model = nl.load(tmp_path / "model.netling")
    before = kernels(nl.images.resnet18(untrained))
    assert list(map(np.array_equal, before, kernels(model))) == [True] * 10 + [not helps] * 10
    assert ("was undone" in str(result)) != helps
    if not helps:
        frozen = nl.train(data, pretrained=untrained)
        np.testing.assert_allclose(result.held_out.outputs, frozen.held_out.outputs, atol=1e-3)
    x = result.held_out.images[..., 0]
    np.testing.assert_allclose(nl.softmax(model.predict(x)), result.held_out.outputs, atol=1e-4)
    onnxruntime = pytest.importorskip("onnxruntime")
    result.model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    chances = session.run(None, {"input": x.astype("f4")})[1]
    np.testing.assert_allclose(chances, result.held_out.outputs, atol=1e-4)


def test_the_report_says_that_pretrained_layers_were_not_trained(untrained, tmp_path):
    result = nl.train((DIGITS.x[:60], DIGITS.y[:60] % 2), pretrained=untrained)
    result.report(tmp_path / "report.html")
    assert "On top of the frozen pretrained layers" in (tmp_path / "report.html").read_text("utf-8")


def test_fine_tuning_that_does_harm_is_undone(untrained):
    data = DIGITS.x[:60], DIGITS.y[:60] % 2
    result = nl.train(data, pretrained=untrained, fine_tune=True, learning_rate=0.01, epochs=1)
    assert "was undone" in str(result)
    np.testing.assert_equal(kernels(result.model.network), kernels(nl.images.resnet18(untrained)))


def shapes(count, random):
    """Polygons with 3 to 6 corners, in any colour, place and turn."""
    images, corners = [], np.arange(count) % 4 + 3
    for sides in corners.tolist():
        image = Image.new("RGB", (96, 96), tuple(random.integers(0, 100, 3)))
        circle = *random.uniform(36, 60, 2), random.uniform(24, 36)
        colour = tuple(random.integers(150, 256, 3))
        ImageDraw.Draw(image).regular_polygon(circle, sides, random.uniform(0, 360), colour)
        images.append(image.reduce(3))
    return np.array(images), corners


def test_on_few_images_the_pretrained_start_beats_training_from_scratch(imagenet, random):
    data = nl.datasets.Dataset(*shapes(120, random), *shapes(120, random))
    scratch, pretrained = nl.train(data, model="cnn"), nl.train(data, pretrained="resnet18")
    assert pretrained.scores.score > scratch.scores.score


def test_other_weights_are_refused(untrained, tmp_path):
    tensors = safetensors.numpy.load_file(untrained)
    deeper = tensors | {"layer1.2.conv1.weight": np.ones(1)}
    for content in deeper, {"classifier.weight": np.ones(1)}:
        safetensors.numpy.save_file(content, tmp_path / "other.safetensors")
        with pytest.raises(nl.ModelFileError, match="holds no ResNet-18"):
            nl.images.resnet18(tmp_path)


def test_the_download_is_checked_and_kept(tmp_path, monkeypatch):
    served = (
        tmp_path / f"hub/timm/resnet18.a1_in1k/resolve/{resnet.WEIGHTS.revision}/model.safetensors"
    )
    served.parent.mkdir(parents=True)
    served.write_bytes(b"weights")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NETLING_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(nl.InputError, match=r"checksum is wrong.*put that file into"):
            nl.images.resnet18()
        weights = resnet.WEIGHTS._replace(checksum=sha256(b"weights").hexdigest())
        path = weights.path()
        server.shutdown()
    assert weights.path().read_bytes() == b"weights"
    assert path.is_relative_to(tmp_path / "cache")
