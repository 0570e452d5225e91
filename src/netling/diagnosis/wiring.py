"""Which layers each input reaches first, and which layers give each output."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.core.mode import switched
from netling.core.pytree import BRANCHES, Tree, leaves, with_leaves
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.data.arrays import Rows, count_rows
from netling.diagnosis.dry_run import (
    USER_CODE_ERRORS,
    DryRun,
    LayerCall,
    LayerRecord,
    observe,
    own_weights,
    sample_of,
)
from netling.diagnosis.evaluation import named_leaves
from netling.nn.layers import Rescaling
from netling.training.record import RunRecord


class InputEntry(NamedTuple):
    """Where an input is first multiplied by weights. A model's only input has no `name`."""

    name: str
    place: int  # among the inputs
    given: Array  # some of its rows
    layer: LayerRecord
    columns: Array  # those of the layer's inputs that come from it

    @property
    def values(self) -> Array:
        """What arrives at the layer, by column or channel."""
        return self.layer.inputs[..., self.columns].reshape(-1, len(self.columns))


class Wiring:
    """With one input and one output, the order of the calls tells. Otherwise it is tried out.

    Frozen layers, embeddings and batch normalizations are content with the scale that they get,
    so an input that reaches only those has no entry.
    """

    def __init__(self, record: RunRecord | None, run: DryRun) -> None:
        self.entries: list[InputEntry] = []
        self._heads = {"": [each.path for each in run.matrix_layers[-1:]]}  # by output
        if record is None or not run.layers or (sample := sample_of(record)) is None:
            return
        if isinstance(sample.x, np.ndarray):
            learning = (call for call in run.calls if any(w.learns for w in call.layer.weights))
            first = next(learning, None)
            self.entries = [
                InputEntry("", 0, sample.x, layer, np.arange(layer.inputs.shape[-1]))
                for layer in run.matrix_layers
                if first and layer.call is first
            ]
        loss = record.end.settings.objective.given_loss[0]
        if any(isinstance(each, BRANCHES) for each in (sample.x, sample.y, loss)):
            with suppress(*USER_CODE_ERRORS):  # a model with a step of its own needs no `forward`
                self._trace(record, sample.x, run)

    def _trace(self, record: RunRecord, x: Tree, run: DryRun) -> None:
        """Follows each output's gradient back, and sees where reversing an input's rows shows."""
        layers = {each.path: each for each in run.matrix_layers if each.call}
        outputs, usual, zeros = _cut_forward(record, x)
        self._heads = {}
        for name, output in named_leaves(outputs, "output").items():
            if output.requires_grad:
                output.sum().backward()
            self._heads[name] = [path for path, each in zeros.items() if each.has_gradient]
            for each in zeros.values():
                each.grad = None
        if isinstance(x, np.ndarray):
            return
        for place, (name, given) in enumerate(named_leaves(x, "input").items()):
            arrays = leaves(x)
            arrays[place] = given[::-1]
            _, changed, _ = _cut_forward(record, with_leaves(x, arrays))
            for path in [path for path in layers if path in usual and path in changed]:
                differs = (usual[path] != changed[path]).reshape(-1, usual[path].shape[-1]).any(0)
                if differs.any():
                    columns = np.flatnonzero(differs)
                    self.entries.append(InputEntry(name, place, given, layers[path], columns))

    def heads(self, run: DryRun, output: str | None = None) -> list[LayerRecord]:
        """The output layers: the last ones with a matrix on the way to this output, or to any."""
        every = [path for paths in self._heads.values() for path in paths]
        paths = every if output is None else self._heads.get(output, [])
        return [each for each in run.matrix_layers if each.path in paths]

    def hidden(self, run: DryRun) -> list[LayerRecord]:
        heads = {each.path for each in self.heads(run)}
        return [each for each in run.matrix_layers if each.path not in heads]

    def chain(self, run: DryRun) -> list[LayerRecord]:
        """The hidden layers, and the output layer that gets the largest gradient."""
        return self.hidden(run) + sorted(self.heads(run), key=lambda each: each.gradient)[-1:]

    def last_calls(self, output: str, run: DryRun) -> list[LayerCall]:
        """The calls of layers after which `forward` has this output."""
        if not output:
            return run.calls[-1:]
        calls = [each.call for each in self.heads(run, output) if each.call]
        rescalings = [
            call
            for call in run.calls
            if isinstance(call.layer, Rescaling)
            and any(np.array_equal(call.inputs, each.outputs) for each in calls)
        ]
        return rescalings or calls


def _cut_forward(record: RunRecord, x: Tree) -> tuple[Tree, dict[str, Array], dict[str, Variable]]:
    """Run a clone whose layers with weights give zeros, so nothing passes from one to the next.

    Returns its outputs, and by their paths what each of those layers got and the zeros it gave.
    """
    inputs: dict[str, Array] = {}
    zeros: dict[str, Variable] = {}

    def cut(call: LayerCall, result: Tensor) -> Tensor:
        if not any(each.learns for each in own_weights(call.layer)):
            return result
        given = Variable(np.zeros_like(call.outputs))
        if call.path not in zeros:
            inputs[call.path], zeros[call.path] = np.nan_to_num(call.inputs), given
        return given.read()

    model = record.clone(at_start=True)
    observe(model, cut)
    batch = Rows(x, None, None, np.arange(count_rows(x))).tensors()[0]
    with switched("recording", True), switched("generator", Generator(0)):
        return model(batch, training=False), inputs, zeros
