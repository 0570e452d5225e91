import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import netling as nl
from netling.serialization import state_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "모델.netling"


class Net(nl.Model):
    def __init__(self, width=8):
        super().__init__()
        self.hidden, self.out = nl.Dense(width), nl.Dense(3)

    def forward(self, x):
        return self.out(nl.relu(self.hidden(x + nl.random.normal(x.shape) * nl.is_training())))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nl.SGD(0.1, momentum=0.9, nesterov=True, global_clipnorm=0.5),
        lambda: nl.AdamW(nl.CosineDecay(0.02, 30, warmup_steps=3), weight_decay=0.2, beta_2=0.9),
        lambda: nl.Ranger(0.03, sync_period=5, beta_1=0.8, clipvalue=0.1),
        lambda: nl.Lookahead(
            nl.RMSprop(nl.PiecewiseConstantDecay([13], [0.01, 0.1]), momentum=0.3)
        ),
        lambda: nl.Adagrad(nl.ExponentialDecay(0.1, 5, 0.5)),
    ],
)
def test_save_load_and_continue_equals_an_unbroken_run(make, blobs, classifier, path):
    def build():
        shared, frozen = nl.Dense(8, "gelu"), nl.LayerNormalization(trainable=False)
        middle = [nl.Normalization(), shared, nl.Sequential([nl.Dropout(0.3), shared]), frozen]
        middle += [nl.BatchNormalization(0.8), nl.Rescaling(0.5, 1), nl.Flatten(), nl.elu]
        return classifier(*middle, optimizer=make(), loss=nl.CrossEntropy(0.1))

    unbroken, first = build(), build()
    expected = unbroken.fit(*blobs, epochs=7, validation_split=0.2).history
    first.fit(*blobs, epochs=3, validation_split=0.2)
    first.save(path)
    nl.seed(99)
    second = nl.load(path)
    history = second.fit(*blobs, epochs=4, validation_split=0.2).history
    assert history == {name: values[3:] for name, values in expected.items()}
    np.testing.assert_equal(second.get_weights(), unbroken.get_weights())


def test_a_users_class_loads_into_an_instance(blobs, path):
    model = Net()
    model.compile(nl.Adam(0.02), "cross_entropy")
    model.fit(*blobs)
    model.save(path)
    with pytest.raises(nl.ModelFileError, match=r"uses Net.*into=model"):
        nl.load(path)
    assert nl.load(path, into=Net()).fit(*blobs).history == model.fit(*blobs).history
    misfit = Net(width=5)
    before = misfit.predict(blobs[0])
    with pytest.raises(nl.ModelFileError, match="does not fit"):
        nl.load(path, into=misfit)
    np.testing.assert_array_equal(misfit.predict(blobs[0]), before)


def test_with_a_users_loss_the_file_predicts_and_says_how_to_go_on(blobs, classifier, path):
    def loss(scores, labels):
        return nl.cross_entropy(scores, labels) * 2

    model = classifier(loss=loss)
    model.fit(*blobs)
    model.save(path)
    np.testing.assert_array_equal(nl.load(path).predict(blobs[0]), model.predict(blobs[0]))
    with pytest.raises(nl.InputError, match="into=model"):
        nl.load(path).fit(*blobs)
    assert nl.load(path, classifier(loss=loss)).fit(*blobs).history == model.fit(*blobs).history


def test_any_safetensors_reader_finds_the_weights(classifier, path):
    model = classifier()
    model.save(path)
    kernel = safetensors.numpy.load_file(path)["weights/layers.0.kernel"]
    np.testing.assert_array_equal(kernel, model.get_weights()[0])


def test_format_version_1_still_opens():
    model = nl.load(Path(__file__).parents[1] / "fixtures" / "version-1.netling")
    np.testing.assert_allclose(model.predict(model.metadata["x"]), model.metadata["y"], atol=1e-5)
    assert model.fit(model.metadata["x"], [0, 1], epochs=3).history["loss"] == pytest.approx(
        model.metadata["next_loss"], rel=1e-4
    )


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_damaged_file_never_loads_wrongly(classifier, path, place, cut):
    model = classifier()
    model.save(path)
    content = bytearray(path.read_bytes())
    position = int(place * len(content))
    content[position] ^= 2
    path.write_bytes(content[:position] if cut else content)
    with pytest.raises(nl.ModelFileError, match=path.name):
        nl.load(path)


def rewrite(path, change):
    """Edit the description and sign it again, as someone with bad intentions could."""
    description, arrays, _ = state_file.read(path)
    header = {"format_version": str(change(description) or 1), "netling": json.dumps(description)}
    header["sha256"] = state_file.checksum(header["netling"], arrays)
    safetensors.numpy.save_file(arrays, path, header)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: 3, "Upgrade netling"),
        (lambda d: d["architecture"].update({"class": "os.system"}), "no valid model"),
        (lambda d: d.update(loss={"function": "eval"}), "no valid model"),
        (
            lambda d: d["architecture"]["settings"]["layers"][1]["settings"].update(units=10**12),
            "more than",
        ),
    ],
)
def test_a_forged_file_is_refused(change, message, classifier, path):
    classifier().save(path)
    rewrite(path, change)
    with pytest.raises(nl.ModelFileError, match=message):
        nl.load(path)


def test_a_failed_save_keeps_the_old_file(classifier, path, monkeypatch):
    classifier().save(path)
    before = path.read_bytes()

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(nl.ModelFileError, match="No space left"):
        classifier(nl.Dense(9)).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_transposed_view_is_stored_as_it_reads(tmp_path):
    view = np.arange(6, dtype=np.float32).reshape(2, 3).T
    state_file.write(tmp_path / "state", {}, {"view": view})
    np.testing.assert_array_equal(state_file.read(tmp_path / "state")[1]["view"], view)
