"""Loading a PyTorch state dict from a safetensors file. Each layer says how its layouts differ."""

import copy
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from netling.core.dtypes import FLOAT32, Array
from netling.core.random import seeded
from netling.core.variable import Variable
from netling.errors import InputError, ModelFileError, NetlingError
from netling.nn.layer import Layer
from netling.nn.layers import Chain, Dense, Embedding
from netling.nn.recurrent import RNN, Bidirectional
from netling.nn.windows import Spatial, Windowed
from netling.serialization.pytorch_order import reorderings
from netling.serialization.state_file import SavedModel

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BOOL": "?", "U8": "u1", "I8": "i1"}
_TYPES |= {"I16": "<i2", "I32": "<i4", "I64": "<i8"}
_RECURRENT = re.compile(r"(|.*\.)((?:weight|bias)_[ih][hr])_l([0-9]+)(_reverse)?")
_BUILD_FIRST = "Call the model on some rows first, or start it with an nl.Input, then load again."


@dataclass
class LoadReport:
    """What fitted and what did not. `unexpected` has the file's names, the others the model's."""

    loaded: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    mismatched: dict[str, str] = field(default_factory=dict)  # with the reason for each

    @property
    def fits(self) -> bool:
        return not (self.missing or self.unexpected or self.mismatched)

    def __str__(self) -> str:
        lists = {
            "fitting": self.loaded,
            "missing from the file": self.missing,
            "unexpected in the file": self.unexpected,
            "mismatched": [f"{name} ({reason})" for name, reason in self.mismatched.items()],
        }
        return "\n".join(f"{title}: {', '.join(names)}" for title, names in lists.items() if names)


class Misfit(ModelFileError):
    """Weights that do not fit the model. `report` tells which."""

    def __init__(self, message: str, report: LoadReport) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.report)


def load(
    model: SavedModel, path: str | PathLike[str], names: Mapping[str, str], strict: bool
) -> LoadReport:
    tensors = read_tensors(Path(path).expanduser())
    # DataParallel puts `module.` before every name, and torch.compile adds `_orig_mod.`.
    wrappers = r"(?<![^.])_orig_mod\."
    if not hasattr(model, "module") and all(
        re.match(r"(_orig_mod\.)?module\.", n) for n in tensors
    ):
        wrappers = r"^(?:_orig_mod\.|module\.)+|" + wrappers
    tensors = {re.sub(wrappers, "", name): array for name, array in tensors.items()}
    names = {re.sub(wrappers, "", theirs): ours for theirs, ours in names.items()}
    layers = model.walk().values()
    has_maps = any(isinstance(layer, Windowed) for layer in layers)
    if has_maps and model.input_row_shape is None and any(isinstance(n, Dense) for n in layers):
        raise InputError(
            "PyTorch flattens a convolution's output in another order, so the shape of the model's "
            f"input has to be known. {_BUILD_FIRST}"
        )

    # Matching builds the layers that have no weights yet, so it is tried on a copy first.
    is_built = not any(map(_awaits_weights, layers))
    matching = _Matching(model if is_built else copy.deepcopy(model), tensors, names)
    report = matching.report
    if strict and not report.fits:
        advice = (
            "Give the layers the sizes that they have in PyTorch, pair names with "
            "names={'PyTorch name': 'netling name'}, or pass strict=False to load what fits."
        )
        raise Misfit(
            f"{path} does not fit the model, which is unchanged.\n{report}\n{advice}", report
        )
    if not is_built:
        if report.mismatched:  # then the file's shapes are not the model's
            problem = f"{path} fits only in part, so the model cannot be built from its shapes."
            raise Misfit(f"{problem}\n{report}\n{_BUILD_FIRST}", report)
        matching = _Matching(model, tensors, names)
    arrays = matching.arrays
    if model.input_row_shape is not None and (has_maps or len(model.input_row_shape) == 3):
        for weight, axis, order in reorderings(model.walk()[""], model.input_row_shape):
            if weight in arrays:
                arrays[weight] = arrays[weight].take(order, axis)
    for weight, array in arrays.items():
        weight.assign(array)
    takes_flat_rows = not any(isinstance(layer, Spatial | Embedding | RNN) for layer in layers)
    if model.input_row_shape is None and takes_flat_rows and matching.widths and not report.missing:
        # Saving and exporting need the shape of a row. If this is not it, the first call tells.
        with suppress(NetlingError, TypeError, ValueError, IndexError):
            model.output_shape_for((matching.widths[0],))
    return report


def tensor_names(path: Path) -> list[str]:
    """Without reading their values, unless that is needed to say what is wrong with the file."""
    with (
        suppress(OSError, safetensors.SafetensorError),
        safetensors.safe_open(path, "numpy") as file,
    ):
        return list(file.keys())
    return list(read_tensors(path))


def read_tensors(path: Path) -> dict[str, Array]:
    if not path.is_file():
        raise ModelFileError(f"There is no file of weights at {path}. Check the path.")
    try:
        entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error}.") from None
    except safetensors.SafetensorError as error:
        raise ModelFileError(
            f"{path} is damaged or no safetensors file ({error}). Files of torch.save can hold "
            "code and are not read; use safetensors.torch.save_file(model.state_dict(), path)."
        ) from None
    tensors = {}
    for name, entry in sorted(entries, key=lambda each: each[0]):
        array: Array
        if entry["dtype"] == "BF16":  # NumPy lacks this type: the upper half of a float32
            array = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(FLOAT32)
        elif entry["dtype"] in _TYPES:
            array = np.frombuffer(entry["data"], _TYPES[entry["dtype"]])
        else:
            raise ModelFileError(
                f"{name} in {path} has the type {entry['dtype']}, but one of BF16, "
                f"{', '.join(_TYPES)} is expected. Save the weights after model.float()."
            )
        if not name.endswith("num_batches_tracked"):
            tensors[name] = array.reshape(entry["shape"])
    return tensors


def _by_levels(names: Collection[str]) -> dict[str, str]:
    """The names as if PyTorch's recurrent modules were lists of netling's layers.

    `lstm.weight_ih_l1_reverse` becomes `lstm.1.backward_layer.cell.weight_ih`.
    """
    renamed = {name: name for name in names}
    for match in filter(None, map(_RECURRENT.fullmatch, names)):
        module, tensor, level, is_reverse = match.groups()
        side = "backward_layer." if is_reverse else "layer." * (f"{match[0]}_reverse" in names)
        renamed[match[0]] = f"{module}{level}.{side}cell.{tensor}"
    return renamed


def _awaits_weights(layer: Layer) -> bool:
    has_own = type(layer).build is not Layer.build and not isinstance(layer, Chain)
    return has_own and not layer.built


def _prefix(path: str) -> str:
    return f"{path}." if path else ""


def _tensor_names(layer: Layer) -> set[str]:
    """The last parts of the names that PyTorch gives the weights in and within a layer."""
    found: set[str] = set()
    for each in layer.walk().values():
        layout = each.pytorch_layout
        for weight in {*layout.sources, *dict(each.parts(Variable))}:
            found.update(name.rpartition(".")[2] for name in layout.source(weight).names)
    return found


class _Matching:
    """Finds each weight's value in the file. It builds layers where needed, but assigns nothing."""

    def __init__(
        self, model: SavedModel, tensors: dict[str, Array], names: Mapping[str, str]
    ) -> None:
        renamed = _by_levels(tensors)
        self._stacks = {match[1] for match in map(_RECURRENT.fullmatch, tensors) if match}
        self._levels: list[str] = []  # of the latest such module, which await their layers
        tensors = {renamed[name]: array for name, array in tensors.items()}
        names = {renamed.get(theirs, theirs): ours for theirs, ours in names.items()}
        self.tensors, self.report = tensors, LoadReport()
        self.arrays: dict[Variable, Array] = {}
        self.widths: list[int] = []  # of the inputs of the layers that were built from the file
        self._used: set[str] = set()
        self._chosen_tensors = {ours: theirs for theirs, ours in names.items() if theirs in tensors}
        self._chosen_modules = {
            _prefix(ours): _prefix(theirs)
            for theirs, ours in names.items()
            if theirs not in tensors
        }
        self._modules = {"": ""} | self._chosen_modules  # each layer's prefix in the file
        for prefix, layer in model.walk().items():  # outer layers come first
            if isinstance(layer, Chain):
                self._place_in_order(prefix, layer)
            elif isinstance(layer, RNN | Bidirectional):
                self._place_level(prefix)
            for path, _ in layer.parts(Layer):
                theirs = layer.pytorch_layout.parts.get(path, f"{path}.")
                self._modules.setdefault(f"{prefix}{path}.", self._modules[prefix] + theirs)
            if _awaits_weights(layer):
                self._build(prefix, layer)
            for path, weight in layer.parts(Variable):
                self._match(prefix, layer, path, weight)
        self.report.unexpected = [name for name in renamed if renamed[name] not in self._used]
        self._check_choices(model, names)

    def _within(self, module: str) -> list[str]:
        return [name.removeprefix(module) for name in self.tensors if name.startswith(module)]

    def _place_in_order(self, prefix: str, chain: Chain) -> None:
        """PyTorch numbers activations too, so only the order of modules with weights counts."""
        module = self._modules[prefix]
        heads = {name.partition(".")[0] for name in self._within(module)}
        if len(heads) == 1 and not min(heads).isdecimal():  # a class around one nn.Sequential
            module += f"{min(heads)}."
            heads = {name.partition(".")[0] for name in self._within(module)}
        waiting = [f"{module}{head}." for head in sorted(filter(str.isdecimal, heads), key=int)]
        waiting = [each for each in waiting if each not in self._chosen_modules.values()]
        for index, layer in enumerate(chain.layers):
            own = f"{prefix}layers.{index}."
            if waiting and own not in self._modules:
                offered = {name.rpartition(".")[2] for name in self._within(waiting[0])}
                if offered & _tensor_names(layer):
                    self._modules[own] = waiting.pop(0)
            # A name that no module has: netling's positions must not be mistaken for PyTorch's.
            self._modules.setdefault(own, f"{module}(none).")

    def _place_level(self, prefix: str) -> None:
        """One recurrent module of PyTorch can be a stack. Its further levels go to later layers."""
        module = self._modules[prefix]
        if module in self._stacks:
            levels = sorted({int(name.partition(".")[0]) for name in self._within(module)})
            self._modules[prefix], *self._levels = (f"{module}{level}." for level in levels)
        elif self._levels and not self._within(module):
            self._modules[prefix] = self._levels.pop(0)

    def _find(self, prefix: str, layer: Layer, path: str) -> tuple[list[str], Array | None]:
        """The names of a weight's tensors in the file, and if they exist, its value."""
        source, chosen = layer.pytorch_layout.source(path), self._chosen_tensors.get(prefix + path)
        names = [chosen] if chosen else [self._modules[prefix] + name for name in source.names]
        if not all(name in self.tensors for name in names):
            return names, None
        return names, source.convert(*(self.tensors[name] for name in names))

    def _build(self, prefix: str, layer: Layer) -> None:
        if layer.pytorch_layout.features is None:
            raise InputError(
                f"{prefix.rstrip('.') or 'The model'} ({type(layer).__name__}) has no weights "
                f"yet, and the file does not tell their shapes. {_BUILD_FIRST}"
            )
        path, axis = layer.pytorch_layout.features
        array = self._find(prefix, layer, path)[1]
        if array is None or not array.ndim:
            self.report.missing.append(prefix + path)
            return
        self.widths.append(array.shape[axis])
        with seeded(0):  # building draws first weights, which must not shift a seeded program
            positions = (1,) * (layer.rank if isinstance(layer, Spatial) else 0)
            layer.build_once((1, *positions, array.shape[axis]))

    def _match(self, prefix: str, layer: Layer, path: str, weight: Variable) -> None:
        names, array = self._find(prefix, layer, path)
        name = prefix + path
        if array is None:
            if weight not in self.arrays:  # one that two layers share may be saved once
                self.report.missing.append(name)
            return
        self._used.update(names)
        with np.errstate(all="ignore"):
            array = array.astype(weight.dtype)
        if array.shape != weight.shape:
            reason = f"expected {weight.shape}, but {' and '.join(names)} gives {array.shape}"
            self.report.mismatched[name] = reason
        elif not np.isfinite(array).all():
            self.report.mismatched[name] = f"{' and '.join(names)} has NaN or infinity"
        else:
            self.arrays[weight] = array
            self.report.loaded.append(name)

    def _check_choices(self, model: SavedModel, names: Mapping[str, str]) -> None:
        layers, weights = model.walk(), model.named_weights()
        for theirs, ours in names.items():
            is_tensor = theirs in self.tensors
            if not is_tensor and not self._within(_prefix(theirs)):
                raise InputError(
                    f"names has the key {theirs!r}, but the file has no such module or tensor. "
                    f"Choose among: {', '.join(self.tensors)}."
                )
            choices = list(weights) if is_tensor else [each.rstrip(".") for each in layers]
            if ours not in choices:
                raise InputError(
                    f"names pairs {theirs!r} with {ours!r}, but the model has no such "
                    f"{'weight' if is_tensor else 'layer'}. Choose among: {choices}."
                )
