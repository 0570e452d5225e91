"""The commands for images, timed from start to exit, and the pretrained networks beside PyTorch's.

    python benchmarks/images.py [--mnist FOLDER] [--fashion FOLDER] [--photos FOLDER]... [PART ...]

Without the folders of IDX files, both data sets are downloaded, as the weights are. `transfer` also
runs on each folder of `--photos`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import netling as nl
from netling.images.resnet import WEIGHTS as RESNET_WEIGHTS
from netling.models.backbones import BACKBONES


def command(name: str, *arguments: object) -> None:
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "netling", "train", *map(str, arguments), "--out", out]
        started = time.perf_counter()
        result = subprocess.run([*line, "--json"], capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - started
    print(f"{name:44} {json.loads(result.stdout)['score']:7.2%} {seconds:6.1f} s", flush=True)


def cnn(options: argparse.Namespace) -> None:
    for name, data in ("MNIST", options.mnist), ("Fashion-MNIST", options.fashion):
        nl.datasets.load(data)  # so that no download is timed
        for seed in range(options.seeds):
            command(f"{name}, seed {seed}", data, "--model", "cnn", "--seed", seed)


def transfer(options: argparse.Namespace) -> None:
    """On the first 300 training and 1,000 test images of Fashion-MNIST, as PNG files."""
    x, y, x_test, y_test = nl.datasets.load(options.fashion)
    for backbone in BACKBONES:
        backbone.weights.path()  # so that no download is timed
    with tempfile.TemporaryDirectory() as folder:
        for part, images, labels in ("train", x[:300], y), ("test", x_test[:1000], y_test):
            for number, image in enumerate(images):
                path = Path(folder, part, str(labels[number]), f"{number}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)
        starts = [f"--pretrained {each.name}" for each in BACKBONES]
        for data in folder, *options.photos:
            print("Fashion-MNIST" if data == folder else data)
            for more in "", *starts, *(f"{each} --fine-tune" for each in starts):
                command(more or "from scratch", data, *more.split())


def pytorchs_resnet() -> Callable[[Any], Any]:
    """At its fastest without a compiler: channels last, and normalization folded into kernels."""
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional
    from torch.nn.utils import fuse_conv_bn_weights

    state, folded = load_file(RESNET_WEIGHTS.path()), {}
    for name in (key.removesuffix(".weight") for key in state if state[key].ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        mean, variance, scale, shift = (
            state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        kernel, bias = fuse_conv_bn_weights(
            state[f"{name}.weight"], None, mean, variance, 1e-5, scale, shift
        )
        folded[name] = kernel.contiguous(memory_format=torch.channels_last), bias

    def convolved(x: Any, name: str, stride: int = 1) -> Any:
        return functional.conv2d(x, *folded[name], stride, folded[name][0].shape[2] // 2)

    @torch.inference_mode()
    def predict(pixels: Any) -> Any:
        x = functional.max_pool2d(convolved(standardized(pixels), "conv1", 2).relu_(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
            halves = f"{block}.downsample.0" in folded
            y = convolved(convolved(x, f"{block}.conv1", 1 + halves).relu_(), f"{block}.conv2")
            x = y.add_(convolved(x, f"{block}.downsample.0", 2) if halves else x).relu_()
        return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()

    return predict


def hugging_faces_dinov2() -> Callable[[Any], Any]:
    """With PyTorch's fused attention."""
    import torch
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained("facebook/dinov2-small", attn_implementation="sdpa").eval()

    @torch.inference_mode()
    def predict(pixels: Any) -> Any:
        return model(standardized(pixels)).pooler_output.numpy()

    return predict


def standardized(pixels: Any) -> Any:
    import torch

    centre, spread = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return ((torch.from_numpy(pixels) - centre) / spread).permute(0, 3, 1, 2)


def resnet(options: argparse.Namespace) -> None:
    compare("ResNet-18", nl.images.resnet18().predict, pytorchs_resnet(), gigaflops=3.63)


def dinov2(options: argparse.Namespace) -> None:
    compare("DINOv2-small", nl.images.dinov2_small().predict, hugging_faces_dinov2(), 12.25)


def compare(name: str, ours: Any, theirs: Any, gigaflops: float) -> None:
    """`gigaflops` are those of the matrix products and convolutions for one image."""
    for batch in 1, 8, 32:
        x = np.random.default_rng(0).integers(0, 256, (batch, 224, 224, 3), np.uint8)
        difference = np.abs(ours(x) - theirs(x)).max()
        our, their = (median_seconds(each, x, max(40 // batch, 5)) for each in (ours, theirs))
        print(
            f"{name}, batch {batch:2}: netling {1000 * our:6.1f} ms, {batch * gigaflops / our:.0f} "
            f"GFLOPS; PyTorch {1000 * their:6.1f} ms, {their / our:.2f}x; outputs differ by "
            f"{difference:.0e}"
        )


def median_seconds(function: Callable[[Any], Any], x: Any, repeats: int) -> float:
    time.sleep(0.5)  # the idle threads of a library that has just run spin for a while
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function(x)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def main() -> None:
    parts = {each.__name__: each for each in (cnn, transfer, resnet, dinov2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--mnist", default="mnist")
    parser.add_argument("--fashion", default="fashion-mnist")
    parser.add_argument("--photos", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
