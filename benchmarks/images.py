"""The commands for images, timed from start to exit, and ResNet-18's inference beside PyTorch's.

    python benchmarks/images.py [--mnist FOLDER] [--fashion FOLDER] [cnn] [transfer] [resnet]

Without the folders of IDX files, both data sets are downloaded, as ResNet-18's weights are.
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
from netling.images.resnet import downloaded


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
    downloaded()
    with tempfile.TemporaryDirectory() as folder:
        for part, images, labels in ("train", x[:300], y), ("test", x_test[:1000], y_test):
            for number, image in enumerate(images):
                path = Path(folder, part, str(labels[number]), f"{number}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path)
        for more in "", "--pretrained resnet18", "--pretrained resnet18 --fine-tune":
            command(f"300 images {more}", folder, *more.split())


def pytorchs_resnet() -> Callable[[Any], Any]:
    """At its fastest without a compiler: channels last, and normalization folded into kernels."""
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional
    from torch.nn.utils import fuse_conv_bn_weights

    state, folded = load_file(downloaded()), {}
    for name in (key.removesuffix(".weight") for key in state if state[key].ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        mean, variance, scale, shift = (
            state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        kernel, bias = fuse_conv_bn_weights(
            state[f"{name}.weight"], None, mean, variance, 1e-5, scale, shift
        )
        folded[name] = kernel.contiguous(memory_format=torch.channels_last), bias
    centre, spread = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def convolved(x: Any, name: str, stride: int = 1) -> Any:
        return functional.conv2d(x, *folded[name], stride, folded[name][0].shape[2] // 2)

    @torch.inference_mode()
    def predict(pixels: Any) -> Any:
        x = ((torch.from_numpy(pixels) - centre) / spread).permute(0, 3, 1, 2)
        x = functional.max_pool2d(convolved(x, "conv1", 2).relu_(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
            halves = f"{block}.downsample.0" in folded
            y = convolved(convolved(x, f"{block}.conv1", 1 + halves).relu_(), f"{block}.conv2")
            x = y.add_(convolved(x, f"{block}.downsample.0", 2) if halves else x).relu_()
        return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()

    return predict


def resnet(options: argparse.Namespace) -> None:
    contenders = nl.images.resnet18().predict, pytorchs_resnet()
    for batch in 1, 32:
        x = np.random.default_rng(0).integers(0, 256, (batch, 224, 224, 3), np.uint8)
        difference = np.abs(contenders[0](x) - contenders[1](x)).max()
        ours, theirs = (median_seconds(each, x, 40 if batch == 1 else 5) for each in contenders)
        print(
            f"ResNet-18, batch {batch:2}: netling {1000 * ours:6.1f} ms, PyTorch "
            f"{1000 * theirs:6.1f} ms, {theirs / ours:.2f}x; logits differ by {difference:.0e}"
        )


def median_seconds(function: Callable[[Any], Any], x: Any, repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function(x)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def main() -> None:
    parts = {each.__name__: each for each in (cnn, transfer, resnet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--mnist", default="mnist")
    parser.add_argument("--fashion", default="fashion-mnist")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
