"""A hand-written PyTorch loop with a fused optimizer, channels last and no DataLoader."""

from itertools import pairwise

import torch
from jobs import LEARNING_RATE
from torch import nn


class LastOutput(nn.Module):
    def forward(self, results):
        return results[0][:, -1]


class Positions(nn.Module):
    def __init__(self, steps, width):
        super().__init__()
        self.vectors = nn.Parameter(torch.empty(steps, width).uniform_(-0.05, 0.05))

    def forward(self, x):
        return x + self.vectors


class Block(nn.Module):
    """With one projection for queries, keys and values, and the fused causal attention."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.output = heads, nn.Linear(width, width)
        self.inputs = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.inputs(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.output(heads.transpose(1, 2).flatten(2))
        return x + self.dense(x)


def is_sparse(job):
    return bool(job.vocabulary) and job.optimizer in ("sgd", "adagrad")


def token_layers(job):
    width = job.widths[0]
    if job.blocks:
        layers = [nn.Embedding(job.vocabulary, width), Positions(job.shape[0], width)]
        layers += [Block(width, job.heads) for _ in range(job.blocks)]
        layers += [nn.LayerNorm(width), nn.Flatten(0, 1)]
    else:
        layers = [nn.EmbeddingBag(job.vocabulary, width, sparse=is_sparse(job))]
    nn.init.uniform_(layers[0].weight, -0.05, 0.05)
    return layers


def layers_for(job):
    activation = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}[job.activation]
    layers, channels = token_layers(job) if job.vocabulary else [], job.input_shape[-1]

    def convolution(*arguments, **options):
        layer = nn.Conv2d(*arguments, **options)
        return [layer, nn.BatchNorm2d(layer.out_channels)] if job.batch_norm else [layer]

    for number, (filters, size, padding) in enumerate(job.convolutions):
        if job.is_separable(number):
            layers += convolution(channels, channels, size, 1, padding, groups=channels)
            layers += [activation(), *convolution(channels, filters, 1)]
        else:
            layers += convolution(channels, filters, size, 1, padding)
        layers += [nn.MaxPool2d(2), activation()]  # pooling first is less work for the same result
        channels = filters
    if job.convolutions:
        layers.append(nn.Flatten())
    if job.recurrent:
        kind = getattr(nn, job.recurrent.upper())
        layers += [kind(channels, job.widths[0], batch_first=True), LastOutput()]
    for inputs, width in pairwise(job.widths[:-1]):
        layers += [nn.Linear(inputs, width), *[nn.BatchNorm1d(width)] * job.batch_norm]
        layers += [activation(), *[nn.Dropout(job.dropout)] * bool(job.dropout)]
    return [*layers, nn.Linear(*job.widths[-2:])]


def optimizer_for(job, model):
    kinds = {name.lower(): each for name, each in vars(torch.optim).items() if callable(each)}
    fastest = {"foreach" if job.optimizer in ("rmsprop", "radam") else "fused": True}
    fastest = {} if is_sparse(job) else fastest
    return kinds[job.optimizer](model.parameters(), LEARNING_RATE, **fastest)


def tensors_for(job, x, y):
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    return x.movedim(-1, 1) if job.convolutions else x, y.long() if job.classifies else y


def prepare(job, x, y, device="cpu"):
    loss_of = nn.CrossEntropyLoss() if job.classifies else nn.MSELoss()
    x, y = (each.to(device) for each in tensors_for(job, x, y))
    torch.set_flush_denormal(True)  # as netling and JAX do
    torch.backends.cudnn.allow_tf32 = False  # float32 on a GPU too

    def fit():
        torch.manual_seed(0)
        model = nn.Sequential(*layers_for(job)).to(device, memory_format=torch.channels_last)
        optimizer = optimizer_for(job, model)
        for _ in range(job.epochs):
            total = 0.0
            for rows in torch.randperm(job.rows, device=device).split(job.batch_size):
                optimizer.zero_grad()
                targets = y.index_select(0, rows)
                targets = targets.flatten() if job.blocks else targets
                loss = loss_of(model(x.index_select(0, rows)), targets)
                loss.backward()
                optimizer.step()
                # Reading a number from a GPU would make each step wait for it.
                total += (loss.item() if device == "cpu" else loss.detach()) * len(rows)
        return float(total) / job.rows

    return fit
