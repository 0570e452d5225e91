"""What is too large is refused by a message, before the memory or the time is spent."""

import json
import struct

import forging
import generated_data
import model_files
import numpy as np
import pytest

import netling as nl
from netling.serialization import state_file

pytest.importorskip("resource", reason="resource limits need POSIX")

# The caps only protect the machine. Hitting one fails the test, since it gives no netling error.
CAPPED = """
    import resource, sys
    import numpy as np
    import netling as nl
    from netling.core import free_memory

    free_memory._free_in_machine = lambda: 10**9
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    def fit(*layers, shape=(1,), rows=100_000):
        model = nl.Sequential([nl.Input(shape), *layers, nl.Flatten(), nl.Dense(1)])
        model.compile("adam", "mse")
        model.fit(np.ones((rows, *shape), "f"), np.ones(rows), batch_size=rows, verbose=0)

    for request in sys.argv[1:]:
        try:
            eval(request)
            sys.exit(f"{request} was accepted")
        except nl.InputError as error:
            print(error)
"""


def assert_refused(python, cases):
    messages = python(CAPPED, *cases).stdout.splitlines()
    for (request, expected), message in zip(cases.items(), messages, strict=True):
        assert expected in message, request


def test_requests_that_cannot_fit(python, tmp_path):
    generated_data.series(tmp_path), generated_data.image_folder(tmp_path)
    generated_data.measurements(tmp_path)
    forecast = "nl.train('series.csv', 'visits', {})".format
    assert_refused(
        python,
        {
            "fit(nl.Dense(10**9))": "GB is free",
            "fit(nl.Dense(10**400))": "GB is free",
            "fit(nl.Embedding(10**9, 64))": "GB is free",
            "fit(nl.LSTM(10**5), shape=(2, 1))": "GB is free",
            "fit(nl.Dense(10**5, 'tanh'))": "smaller batch",
            "fit(nl.Dense(10**5), nl.Dropout(0.5))": "smaller batch",
            "fit(nl.UpSampling2D(500), nl.Conv2D(4, 3), shape=(1, 1, 1))": "smaller batch",
            "nl.Sequential([nl.Input((10**5, 10**5)), nl.Flatten()])": "values in a row",
            "nl.Sequential([nl.Dense(10**6)]).predict(np.ones((10**6, 1)))": "GB is free",
            "nl.jit(lambda x: x[:, None] * x)(np.ones(10**6, 'f'))": "GB is free",
            "nl.MaxPool2D(10**9)": "at most 4,096",
            "nl.train('penguins', hidden=[10**9])": "narrower",
            "nl.train('penguins', hidden=[1] * 10**5)": "layers",
            "nl.train('measurements.npz', hidden=[10**4, 10**4])": "GB is free",
            "nl.train('images', hidden=[10**9])": "narrower",
            forecast("window=10**9"): "2,000",
            forecast("horizon=10**9"): "2,000",
            "nl.rl.PPO('CartPole-v1', net_arch=[10**9])": "net_arch",
        },
    )


def setting(kind, layer, name):
    """The place of a setting of the first layer of a class."""
    description = state_file.read(model_files.path_of(kind))[0]
    for place in forging.places(description):
        value = description
        for key in place:
            value = value[key]
        if value == layer:
            return (*place[:-1], "settings", name)
    raise LookupError(layer)


def test_files_that_claim_huge_shapes(python, tmp_path):
    cases = {}
    for kind, place, value, expected in [
        ("convolutional", ("MaxPool2D", "pool_size"), 10**9, "at most"),
        ("convolutional", ("Conv2DTranspose", "strides"), 10**9, "at most"),
        ("convolutional", ("Conv2DTranspose", "strides"), 4000, "at most"),
        ("convolutional", ("UpSampling2D", "size"), 4000, "values in a row"),
        ("convolutional", ("Conv2D", "filters"), 10**9, "more than the file holds"),
        ("convolutional", ("Input", "shape"), [10**6, 10**6, 1], "values in a row"),
        ("recurrent", ("LSTM", "units"), 10**6, "more than the file holds"),
        ("recurrent", ("Input", "shape"), [10**12], "values in a row"),
        ("table-classes", ("Ensemble", "members"), 10**9, "more than the file holds"),
        ("image-folder", ("input_shape",), [10**6, 10**6, 3], "values in a row"),
        ("forecast", ("metadata", "forecast", "view", "window"), 10**9, "its inputs is not"),
        ("ppo", ("ActorCritic", "net_arch"), [10**9], "more than the file holds"),
    ]:
        place = setting(kind, *place) if len(place) == 2 else place
        forging.forge(model_files.path_of(kind), tmp_path / str(len(cases)), (place, value))
        cases[f"nl.load('{len(cases)}')"] = expected
    for depth in 150, 10**5:
        text = '{"class": "Sequential", "settings": {"layers": [' * depth + "]}}" * depth
        text = f'{{"architecture": {text}}}'
        header = {"format_version": "1", "netling": text, "sha256": state_file.checksum(text, {})}
        content = json.dumps({"__metadata__": header}).encode()
        (tmp_path / f"deep-{depth}").write_bytes(struct.pack("<Q", len(content)) + content)
        cases[f"nl.load('deep-{depth}')"] = f"deep-{depth}"
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx/train-images-idx3-ubyte").write_bytes(struct.pack(">I3I", 0x803, *[2000] * 3))
    assert_refused(python, cases | {"nl.datasets.load('idx')": "GB is free"})


def test_any_true_value_reverses_a_sequence_alike(random):
    x, answers = random.random((2, 5, 3)), []
    for flag in True, 3000:
        nl.seed(0)
        answers.append(nl.Sequential([nl.GRU(3, go_backwards=flag)]).predict(x))
    np.testing.assert_array_equal(*answers)
