"""A hand-written PyTorch loop with a fused optimizer, channels last and no DataLoader."""

from itertools import pairwise

import torch
from jobs import LEARNING_RATE
from torch import nn


class LastOutput(nn.Module):
    def forward(self, results):
        return results[0][:, -1]


def layers_for(job):
    activation = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}[job.activation]
    layers, channels = [], job.input_shape[-1]
    for filters, size, padding in job.convolutions:
        # Pooling first gives the same result with less work.
        layers += [nn.Conv2d(channels, filters, size, 1, padding), nn.MaxPool2d(2), activation()]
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
    return kinds[job.optimizer](model.parameters(), LEARNING_RATE, **fastest)


def tensors_for(job, x, y):
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    return x.movedim(-1, 1) if job.convolutions else x, y.long() if job.classifies else y


def prepare(job, x, y, device="cpu"):
    loss_of = nn.CrossEntropyLoss() if job.classifies else nn.MSELoss()
    x, y = (each.to(device) for each in tensors_for(job, x, y))
    torch.set_flush_denormal(True)  # as netling and JAX do

    def fit():
        torch.manual_seed(0)
        model = nn.Sequential(*layers_for(job)).to(device, memory_format=torch.channels_last)
        optimizer = optimizer_for(job, model)
        for _ in range(job.epochs):
            total = 0.0
            for rows in torch.randperm(job.rows, device=device).split(job.batch_size):
                optimizer.zero_grad()
                loss = loss_of(model(x.index_select(0, rows)), y.index_select(0, rows))
                loss.backward()
                optimizer.step()
                # Reading a number from a GPU would make each step wait for it.
                total += (loss.item() if device == "cpu" else loss.detach()) * len(rows)
        return float(total) / job.rows

    return fit
