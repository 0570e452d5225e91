"""The model files of each format version in tests/fixtures, and what is asked of each.

Every later release has to open them, so none is ever made again. Running this file adds those
that are missing, for a new kind of model or a new version.
"""

import base64
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import generated_data
import numpy as np

import netling as nl
from netling.serialization import state_file
from netling.tasks.array_predictor import ArrayPredictor

FIXTURES = Path(__file__).parents[1] / "fixtures"
LATEST = state_file.FORMAT_VERSION
VERSIONS = range(1, LATEST + 1)
AGENTS = {
    "ppo": ("PPO", "CartPole-v1", {"net_arch": [8], "n_steps": 16}),
    "ppo-continuous": ("PPO", "Pendulum-v1", {"net_arch": [8], "n_steps": 16}),
    "dqn": ("DQN", "CartPole-v1", {"net_arch": [8]}),
    "sac": ("SAC", "Pendulum-v1", {"net_arch": [8]}),
    "td3": ("TD3", "Pendulum-v1", {"net_arch": [8]}),
    "q-learning": ("QLearning", "FrozenLake-v1", {}),
    "sarsa": ("SARSA", "CartPole-v1", {"bins": 3}),
    "monte-carlo": ("MonteCarlo", "Blackjack-v1", {}),
    "dyna-q": ("DynaQ", "FrozenLake-v1", {}),
    "random": ("Random", "CartPole-v1", {}),
}
TRAINED = {
    "table-classes": (generated_data.table, {"target": "grade", "ignore": "price"}),
    "table-quantities": (generated_data.table, {"target": "price"}),
    "table-plain": (generated_data.table, {"target": "grade", "hidden": [8], "dropout": 0.1}),
    "arrays": (generated_data.measurements, {"hidden": [8]}),
    "image-folder": (generated_data.image_folder, {"hidden": [8], "epochs": 12}),
    "forecast": (
        generated_data.series,
        {"target": "visits", "window": 3, "horizon": 2, "hidden": [8]},
    ),
}
NETWORKS = "convolutional", "recurrent", "playground"
PRETRAINED = {"pretrained": "resnet18", "dinov2": "dinov2-small"}
KINDS = *NETWORKS, *TRAINED, *AGENTS
FIRST_VERSIONS = {"sac": 2, "td3": 2, "dinov2": 2}  # of the kinds that version 1 did not have


def versions_of(kind):
    return range(FIRST_VERSIONS.get(kind, 1), LATEST + 1)


def path_of(kind, version=None):
    """By default of the oldest version."""
    return FIXTURES / f"version-{version or versions_of(kind)[0]}" / f"{kind}.netling"


def record_of(kind, version=None):
    """The `inputs` to ask about, their `answers`, and for a network `y` and the `next_loss`."""
    return json.loads(path_of(kind, version).with_suffix(".json").read_bytes())


def answers(kind, model, inputs, scratch):
    """What the opened model says, as numbers. Files are written to the folder `scratch`."""
    if kind in AGENTS:
        rows = [tuple(each) if kind == "monte-carlo" else each for each in inputs]
        return np.array([model.predict(each)[0] for each in rows], float)
    if kind in NETWORKS:
        return model.predict(np.array(inputs))
    if kind == "arrays":
        return ArrayPredictor.from_model(model).outputs(np.array(inputs))
    (path := scratch / inputs["name"]).write_bytes(base64.b64decode(inputs["content"]))
    return model.outputs(path)


def _network(kind, path):
    random = np.random.default_rng(0)
    y = [0, 1, 1, 0]
    if kind == "playground":
        from netling.playground.tab import Tab

        tab = Tab()
        for request in (
            {"do": "open", "query": "data=xor&features=x1,product,sin_x2&hidden=3"},
            {"do": "frame", "epochs": 1, "running": True},
            {"do": "model"},
        ):
            reply = json.loads(tab.answer(json.dumps(request)))
        path.write_bytes(base64.b64decode(reply["model"]))
        return {"inputs": random.uniform(-1, 1, (4, 2)).round(2).tolist(), "y": y}
    if kind == "convolutional":
        x = random.random((4, 6, 6, 1)).round(2)
        layers = [nl.Conv2D(3, 3, padding="same"), nl.BatchNormalization(), nl.MaxPool2D()]
        layers += [nl.Residual([nl.Conv2D(3, 1, activation="relu")]), nl.UpSampling2D()]
        layers += [nl.Conv2DTranspose(2, 2, 2), nl.AveragePooling2D(3, 2, "same")]
        layers += [nl.Reshape((12, 6)), nl.Conv1D(3, 2, dilation_rate=2), nl.GlobalMaxPool1D()]
    else:
        x = random.integers(1, 9, (4, 5)) * (np.arange(5) < [[5], [3], [4], [1]])
        layers = [nl.Embedding(9, 3, mask_zero=True)]
        layers += [nl.Bidirectional(nl.LSTM(3, return_sequences=True))]
        layers += [nl.GRU(3, return_sequences=True), nl.SimpleRNN(3)]
    model = nl.Sequential([nl.Input(x.shape[1:]), *layers, nl.Dense(2)])
    model.compile(nl.Adam(0.01), "cross_entropy", ["accuracy"])
    model.fit(x, y, epochs=5, verbose=0)
    model.save(path)
    return {"inputs": x.tolist(), "y": y}


def _trained(kind, path, scratch):
    from netling.models import tabular_ensemble

    make_data, options = TRAINED[kind]
    data = make_data(scratch)
    sizes = tabular_ensemble._SIZES[0]
    narrow = [sizes._replace(rows=np.inf, members=2, hidden=(8, 8))]  # for a small file
    with mock.patch.object(tabular_ensemble, "_SIZES", narrow):
        nl.train(data, **options).model.save(path)
    if kind == "arrays":
        return {"inputs": np.load(data)["x"][:4].round(2).tolist()}
    return {"inputs": _file(min(data.rglob("*.png")) if data.is_dir() else data)}


def _file(path):
    content = path.read_bytes()
    content = b"\n".join(content.split(b"\n")[:9]) if path.suffix == ".csv" else content
    return {"name": path.name, "content": base64.b64encode(content).decode()}


def _agent(kind, path):
    import gymnasium

    name, world, settings = AGENTS[kind]
    agent = getattr(nl.rl, name)(world, seed=0, verbose=0, **settings)
    agent.learn(2000)
    agent.save(path)
    (space := gymnasium.make(world).observation_space).seed(0)
    return {"inputs": [np.asarray(space.sample()).tolist() for _ in range(12)]}


def drawn(shapes):
    """Stand-ins for a backbone's many MB of weights, by a formula that is the same everywhere."""
    arrays = {}
    for name, shape in shapes.items():
        size = np.prod(shape, dtype=int)
        values = (np.arange(size) * 2654435761 % 1021 / 510 - 1).reshape(shape).astype(np.float32)
        if len(shape) > 1:
            arrays[name] = values * np.float32(3 * np.sqrt(shape[-1] / size))
        else:
            arrays[name] = values / 10 + name.endswith(("gamma", "variance"))
    return arrays


def _add_pretrained(kind, scratch):
    """All of a file but its weights. This needs the real ones once."""
    path, data = scratch / "model", generated_data.image_folder(scratch)
    nl.train(data, pretrained=PRETRAINED[kind], epochs=1).model.save(path)
    description, arrays, _ = state_file.read(path)
    shapes = {name: each.shape for name, each in arrays.items() if name.startswith("weights/")}
    state_file.write(path, description, drawn(shapes))
    record = {
        "description": description,
        "shapes": shapes,
        "inputs": _file(min(data.rglob("*.png"))),
    }
    record["answers"] = answers(kind, nl.load(path), record["inputs"], scratch).tolist()
    path_of(kind, LATEST).with_suffix(".json").write_text(json.dumps(record) + "\n")


def _add(kind, scratch):
    path = scratch / "model"
    nl.seed(0)
    if kind in TRAINED:
        record = _trained(kind, path, scratch)
    else:
        record = (_agent if kind in AGENTS else _network)(kind, path)
    model = nl.load(path)
    record["answers"] = answers(kind, model, record["inputs"], scratch).tolist()
    if kind in NETWORKS:
        run = model.fit(np.array(record["inputs"]), record["y"], epochs=3, verbose=0)
        record["next_loss"] = run.history["loss"]
    shutil.copyfile(path, path_of(kind, LATEST))
    path_of(kind, LATEST).with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    path_of("any", LATEST).parent.mkdir(exist_ok=True)
    for missing in (each for each in KINDS if not path_of(each, LATEST).exists()):
        with tempfile.TemporaryDirectory() as folder:
            _add(missing, Path(folder))
    for kind in PRETRAINED:
        if not path_of(kind, LATEST).with_suffix(".json").exists():
            with tempfile.TemporaryDirectory() as folder:
                _add_pretrained(kind, Path(folder))
