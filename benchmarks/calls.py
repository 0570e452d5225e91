"""Time each way of calling netling beside its peer: python benchmarks/calls.py [JOB ...]"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import onnxruntime
import torch
from contenders import with_pytorch
from contenders.layers import layers_for
from jobs import job_named, make_data

import netling as nl

WARM_UP = 40  # calls, by which an eager step has compiled what it is going to


def seconds(call, warm_up=1):
    """The best of five spells, which is the one that was disturbed least."""
    for _ in range(warm_up):
        call()
    count = max(int(0.05 / timeit.timeit(call, number=1)), 1)
    return min(timeit.repeat(call, number=count, repeat=5)) / count


def pairs(job, folder):
    """Each interface's name, our call, the peer's name and its call."""
    x, y = make_data(job, None)
    batches = [
        (x[n:][: job.batch_size], y[n:][: job.batch_size]) for n in range(0, len(x), job.batch_size)
    ]
    layers = layers_for(job, nl, job.activation)
    model = nl.Sequential(layers)
    model.compile(job.optimizer, "cross_entropy" if job.classifies else "mse")
    model.export_onnx(folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between our turns
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    for rows in x[:1], x[:2], x[:9], x[:37], x[:100], x:
        floats = rows.astype("float32")  # an exported model takes tokens as floats too
        yield (
            f"predict {len(rows):,}",
            lambda rows=rows: model.predict(rows),
            "ONNX Runtime",
            lambda rows=floats: session.run(None, {"input": rows}),
        )

    network = torch.nn.Sequential(*with_pytorch.layers_for(job))
    optimizer = with_pytorch.optimizer_for(job, network)
    loss_of = torch.nn.CrossEntropyLoss() if job.classifies else torch.nn.MSELoss()

    def their_loss(x, y):
        x, y = with_pytorch.tensors_for(job, x, y)
        return loss_of(network(x), y.flatten() if job.blocks else y)

    def their_step(x, y):
        optimizer.zero_grad()
        their_loss(x, y).backward()
        optimizer.step()

    def step(x, y, forward=model):
        loss = model.compute_loss(forward(x), y)
        loss.backward()
        model.optimizer.step(model)
        return loss

    def layer_by_layer(x):
        """As in a subclass's `forward`, which is the user's code and so is not compiled whole."""
        for layer in layers:
            x = layer(x)
        return x

    compiled = nl.jit(step)
    yield (
        "evaluate",
        lambda: model.evaluate(x, y),
        "PyTorch",
        torch.no_grad()(lambda: their_loss(x, y)),
    )
    yield "nl.jit step", lambda: compiled(*batches[0]), "PyTorch", lambda: their_step(*batches[0])
    yield "eager step", lambda: step(*batches[0]), "PyTorch", lambda: their_step(*batches[0])
    yield (
        "layer by layer",
        lambda: step(*batches[0], layer_by_layer),
        "PyTorch",
        lambda: their_step(*batches[0]),
    )
    yield (
        "fit on batches",
        lambda: model.fit(batches, verbose=0),
        "PyTorch",
        lambda: [their_step(*batch) for batch in batches],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["tiny", "dense", "lenet", "lstm"])
    for title in parser.parse_args().jobs:
        job = job_named(title)
        job = dataclasses.replace(job, data="generated", rows=min(job.rows, 32 * job.batch_size))
        print(f"\n{title}: {job}")
        with tempfile.TemporaryDirectory() as folder:
            for name, ours, peer, theirs in pairs(job, Path(folder)):
                our_time, their_time = seconds(ours, WARM_UP), seconds(theirs, WARM_UP)
                print(f"{name:16}{our_time * 1e6:12,.1f} us   {peer}: {their_time / our_time:.2f}x")
    for arguments in ["-c", "pass"], ["-c", "import netling"], ["-m", "netling", "--help"]:
        command = [sys.executable, *arguments]
        time = seconds(
            lambda command=command: subprocess.run(command, capture_output=True, check=True)
        )
        print(f"python {' '.join(arguments)}: {time:.3f} s")


if __name__ == "__main__":
    main()
