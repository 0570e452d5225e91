"""What model files and checkpoints share: safetensors, with a description in JSON beside them."""

import json
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netling.core.dtypes import Array
from netling.core.variable import Variable
from netling.errors import InputError, ModelFileError
from netling.files import write_atomically
from netling.hashing import fingerprint

FORMAT_VERSION = 2
SavedModel: TypeAlias = Any  # an `nl.Model`, which is defined in a higher package


class StateFile(NamedTuple):
    description: Any
    arrays: dict[str, Array]
    version: int


def variables_of(model: SavedModel) -> dict[str, Variable]:
    """All of a model's state, by the names under which it is stored."""
    weights = model.named_weights()
    found = {f"weights/{name}": weight for name, weight in weights.items()}
    found["random"] = model.random.state
    for path, optimizer in model.optimizers().items():
        prefix = f"optimizers/{path}"
        found |= {f"{prefix}/rate": optimizer.rate, f"{prefix}/iterations": optimizer.iterations}
        for name, weight in weights.items():
            for slot, variable in optimizer.slots.get(weight, {}).items():
                found[f"{prefix}/{name}/{slot}"] = variable
    return found


def restore_variables(model: SavedModel, arrays: dict[str, Array]) -> None:
    weights = model.named_weights()
    for path, optimizer in model.optimizers().items():
        for name, weight in weights.items():
            if weight in optimizer.slots or f"optimizers/{path}/{name}/step" in arrays:
                optimizer.forget(weight)
    variables = variables_of(model)
    saved, needed = (
        {n for n in names if n.startswith("weights/")} for names in (arrays, variables)
    )
    if saved != needed:
        raise InputError(
            f"it lacks {sorted(needed - saved)} and has {sorted(saved - needed)} too many."
        )
    for name in variables.keys() & arrays.keys():
        variable, array = variables[name], arrays[name]
        if (array.shape, array.dtype) != (variable.shape, variable.dtype):
            raise InputError(
                f"{name} is {array.dtype} {array.shape}, but {variable.dtype} {variable.shape} "
                "is expected."
            )
        variable.restore(np.array(array))


def checksum(description: str, arrays: dict[str, Array]) -> str:
    parts: list[str | Array] = [description]
    for name in sorted(arrays):
        parts += [name, arrays[name]]
    return fingerprint(*parts)


def write(
    path: Path, description: Any, arrays: dict[str, Array], version: int = FORMAT_VERSION
) -> None:
    import safetensors.numpy

    # safetensors stores an array's memory as it lies, and would scramble a transposed view.
    arrays = {name: np.asarray(each, order="C") for name, each in arrays.items()}
    text = json.dumps(description)
    header = {"format_version": str(version), "netling": text}
    content = safetensors.numpy.save(arrays, header | {"sha256": checksum(text, arrays)})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _in_fixed_order(content))


def _in_fixed_order(content: bytes) -> bytes:
    """safetensors lists its metadata in random order, but equal models should give equal files."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + memoryview(content)[end:]


def read(path: Path) -> StateFile:
    import safetensors

    if not path.is_file():
        raise ModelFileError(f"There is no model file at {path}. Check the path.")
    damaged = f"{path} is damaged, cut short, or no netling model"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = int(header["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version <= FORMAT_VERSION and header["sha256"] == checksum(header["netling"], arrays):
            return StateFile(json.loads(header["netling"]), arrays, version)
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error}.") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelFileError(f"{damaged} ({error}). Copy or save it again.") from None
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, but this netling reads up to "
            f"{FORMAT_VERSION}. Upgrade netling."
        )
    raise ModelFileError(f"{damaged} (its checksum is wrong). Copy or save it again.")
