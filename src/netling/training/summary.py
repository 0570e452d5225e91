"""A model's layers as a table."""

from netling.core.variable import Variable
from netling.nn.layer import Layer
from netling.nn.recurrent import RNN
from netling.text import table


def summarize(model: Layer) -> str:
    rows = [("Layer", "Output shape", "Parameters")]
    within: set[int] = set()  # a recurrent layer's cell counts as that layer
    for prefix, layer in model.walk().items():
        own = sum(part.size for _, part in layer.parts(Variable))
        if isinstance(layer, RNN):
            own = layer.count_params()
            within.update(map(id, layer.cell.walk().values()))
        if id(layer) not in within and (layer is not model or own):
            name = layer.name or prefix.removeprefix("layers.").removesuffix(".")
            activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
            kind = type(layer).__name__ + ("" if activation == "linear" else f", {activation}")
            shape = "?" if layer.output_shape is None else str((None, *layer.output_shape))
            rows.append((f"{name} ({kind})".strip(), shape, f"{own:,}" if layer.built else "?"))
    lines = table(rows, left=(0, 1)).splitlines()
    lines.insert(1, "-" * len(lines[0]))
    trainable = sum(weight.size for weight in model.trainable_weights)
    lines += [
        lines[1],
        f"Total: {model.count_params():,} parameters, {trainable:,} of them trainable",
    ]
    if not model.built and any(row[-1] == "?" for row in rows):
        lines.append("Sizes are known once the model has an Input or has seen data.")
    return "\n".join(lines)
