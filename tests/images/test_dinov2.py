"""DINOv2 against one that is written in plain PyTorch, and transfer learning with it."""

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from running import netling  # noqa: F401

import netling as nl
from netling.images import dinov2
from netling.images.heat_maps import heat_maps
from netling.models.backbones import Pretrained


@pytest.fixture(scope="module")
def weights():
    try:
        return dinov2.WEIGHTS.path()
    except nl.InputError as error:
        pytest.skip(f"DINOv2's weights are out of reach: {error}")


def pytorchs_tokens(torch, path, pixels):
    f = torch.nn.functional
    state = {name: torch.tensor(each) for name, each in safetensors.numpy.load_file(path).items()}

    def of(name):
        return state[f"{name}.weight"], state[f"{name}.bias"]

    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = torch.tensor(x).float().permute(0, 3, 1, 2)
    x = f.conv2d(x, *of("embeddings.patch_embeddings.projection"), stride=14)
    first, rest = state["embeddings.position_embeddings"].split([1, 37 * 37], 1)
    x = x + f.interpolate(rest.mT.reshape(1, 384, 37, 37), x.shape[2:], mode="bicubic")
    x = torch.cat(
        [(state["embeddings.cls_token"] + first).expand(len(x), 1, -1), x.flatten(2).mT], 1
    )
    for block in (f"encoder.layer.{number}" for number in range(12)):
        y = f.layer_norm(x, [384], *of(f"{block}.norm1"), eps=1e-6)
        parts = (
            f.linear(y, *of(f"{block}.attention.attention.{n}")) for n in ("query", "key", "value")
        )
        y = f.scaled_dot_product_attention(
            *(n.unflatten(2, (6, 64)).transpose(1, 2) for n in parts)
        )
        y = f.linear(y.transpose(1, 2).flatten(2), *of(f"{block}.attention.output.dense"))
        x = x + y * state[f"{block}.layer_scale1.lambda1"]
        y = f.layer_norm(x, [384], *of(f"{block}.norm2"), eps=1e-6)
        y = f.linear(f.gelu(f.linear(y, *of(f"{block}.mlp.fc1"))), *of(f"{block}.mlp.fc2"))
        x = x + y * state[f"{block}.layer_scale2.lambda1"]
    return f.layer_norm(x, [384], *of("layernorm"), eps=1e-6).numpy()


def test_the_features_are_pytorchs(torch, weights, random):
    x = random.integers(0, 256, (2, 100, 155, 3), np.uint8)  # no multiples of a patch
    expected = pytorchs_tokens(torch, weights, x)
    np.testing.assert_allclose(nl.images.dinov2_small(pooled=False).predict(x), expected, atol=1e-3)
    pooled = nl.images.dinov2_small(weights.parent)(x[:1].astype("f4"))
    np.testing.assert_allclose(pooled, expected[:1, 0], atol=1e-3)


def test_other_weights_are_refused(tmp_path):
    safetensors.numpy.save_file({"embeddings.cls_token": np.ones(768)}, tmp_path / "a.safetensors")
    assert Pretrained.named(tmp_path).backbone.name == "dinov2-small"
    with pytest.raises(nl.ModelFileError, match="holds no DINOv2-small"):
        nl.images.dinov2_small(tmp_path)


def test_the_number_of_images_decides_if_the_user_does_not():
    chosen = [Pretrained.named(True).backbone_for(count).name for count in (400, 60_000)]
    assert chosen == ["dinov2-small", "resnet18"]
    assert Pretrained.named("facebook/DINOv2-small").backbone_for(60_000).name == "dinov2-small"


def marked(count, side, random):
    """Grey noise with a red or a blue square somewhere, and where that is."""
    x = np.repeat(random.integers(100, 156, (count, side, side, 1), np.uint8), 3, -1)
    y, where = np.arange(count) % 2, np.zeros((count, side, side), bool)
    for number, (top, left) in enumerate(random.integers(0, side * 3 // 4, (count, 2))):
        where[number, top : top + side // 4, left : left + side // 4] = True
        x[number, where[number]] = [(255, 0, 0), (0, 0, 255)][y[number]]
    return x, y, where


@pytest.mark.parametrize("pretrained", [None, "dinov2-small"])
def test_a_heat_map_shows_what_decides_the_class(pretrained, request, random):
    if pretrained:
        request.getfixturevalue("weights")
    x, y, where = marked(24 if pretrained else 200, 48, random)
    result = nl.train((x[8:], y[8:]), model="cnn", pretrained=pretrained, test_share=0)
    heat = heat_maps(result.model.network.layers, x[:8], y[:8])
    assert heat[where[:8]].mean() > 3 * heat[~where[:8]].mean()


def test_the_command_picks_it_and_shows_where_it_looked(weights, netling, tmp_path, random):  # noqa: F811
    x, y, _ = marked(16, 40, random)
    for number, image in enumerate(x):
        label = y[number] if number else 1 - y[number]  # one test image is in the wrong folder
        path = tmp_path / "photos" / ("test" if number < 4 else "train") / str(label)
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path / f"{number}.png")
    assert "Add --pretrained." in netling("train", "photos", "--out", "scratch").out
    printed = netling("train", "--pretrained", "photos", "--out", "run").out
    assert "DINOv2-small sees" in printed
    assert "accuracy 75.0%" in printed
    assert "(overfitting)" not in printed
    for run in "scratch", "run":
        assert "Where the model looked" in (tmp_path / run / "report.html").read_text("utf-8")
    model = nl.load(tmp_path / "run")
    assert model.predict(x[:4]).tolist() == list(map(str, y[:4]))
    onnxruntime = pytest.importorskip("onnxruntime")
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    chances = session.run(None, {"input": x[:4].astype("f4")})[1]
    np.testing.assert_allclose(chances, model.predict_proba(x[:4]), atol=1e-3)
