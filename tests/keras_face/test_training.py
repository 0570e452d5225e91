"""The same program, from the same weights, gives the history and the results that Keras gives."""

import re
import subprocess
import sys

import numpy as np
import pytest
from keras_twins import assert_same, public_classes, quietly, twins

import netling as nl
from netling import keras
from netling.keras import layers

_random = np.random.default_rng(0)
X = _random.standard_normal((40, 3), np.float32)
Y = X @ np.float32([1, -2, 0.5])
LABELS = X.argmax(1)
WEIGHTS = _random.uniform(0, 2, 40).astype(np.float32)
TOKENS = _random.integers(1, 5, (40, 4)) * (np.arange(4) < _random.integers(1, 5, (40, 1)))
IN_ORDER = {"epochs": 3, "batch_size": 8, "shuffle": False, "verbose": 0}


def regression(k, optimizer="sgd", **options):
    model = k.Sequential([k.layers.Dense(4, "tanh", input_dim=3), k.layers.Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model


def fit_both(both, build, x, y=None, **options):
    """Each option may be a function of the library."""
    models = twins(both, build)
    runs = []
    for k, model in zip(both, models, strict=True):
        given = {name: each(k) if callable(each) else each for name, each in options.items()}
        runs.append(quietly(model.fit, x, y, **IN_ORDER | given))
    assert_same(runs[0].history, runs[1].history, 1e-4)
    assert (runs[0].epoch, runs[0].params) == (runs[1].epoch, runs[1].params)
    assert_same(models[0].get_weights(), models[1].get_weights(), 1e-4)
    return models


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "clipvalue": 0.5}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "epsilon": 0.1, "clipnorm": 0.5}),
    ("Adagrad", {}),
    ("Adam", {"amsgrad": True, "beta_2": 0.5, "epsilon": 0.1, "global_clipnorm": 1.0}),
    ("AdamW", {"weight_decay": 0.5}),
    ("Adadelta", {"learning_rate": 1.0}),
    ("Adamax", {}),
    ("Nadam", {}),
    ("Lion", {}),
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_three_epochs_of_each_optimizer_while_its_rate_changes(both, name, options):
    def build(k):
        return regression(k, getattr(k.optimizers, name)(**options) if options else name.lower())

    def faster(k):
        return [k.callbacks.LearningRateScheduler(lambda epoch, rate: 2 * rate)]

    ours, theirs = fit_both(both, build, X, Y, callbacks=faster)
    copy = keras.optimizers.deserialize(both[1].optimizers.serialize(theirs.optimizer))
    assert copy.get_config() | {"name": ""} == pytest.approx(
        ours.optimizer.get_config() | {"name": ""}
    )
    both[1].optimizers.deserialize(keras.optimizers.serialize(ours.optimizer))


SCHEDULES = [
    ("ExponentialDecay", (0.1, 4, 0.5, True)),
    ("InverseTimeDecay", (0.1, 4, 0.5)),
    ("PiecewiseConstantDecay", ([2, 7], [0.3, 0.2, 0.1])),
    ("PolynomialDecay", (0.1, 5, 0.01, 2.0)),
    ("PolynomialDecay", (0.1, 5, 0.01, 0.5, True)),
    ("CosineDecay", (0.1, 9, 0.1)),
    ("CosineDecay", (0.01, 6, 0.1, "cosine", 0.2, 3)),
    ("CosineDecayRestarts", (0.1, 3, 2.0, 0.5, 0.1)),
]


@pytest.mark.parametrize(("name", "arguments"), SCHEDULES)
def test_schedules(real, name, arguments):
    ours, theirs = (getattr(k.optimizers.schedules, name)(*arguments) for k in (keras, real))
    steps = [0, 1, 2, 4, 5, 8, 12]
    assert_same([ours(step) for step in steps], [theirs(step) for step in steps], 1e-6)
    assert ours.get_config() == theirs.get_config()


def test_every_optimizer_and_schedule_is_compared():
    assert public_classes(keras.optimizers) - {"Optimizer"} == dict(OPTIMIZERS).keys()
    schedules = public_classes(keras.optimizers.schedules) - {"LearningRateSchedule"}
    assert schedules == dict(SCHEDULES).keys()


def test_a_classifier_with_penalties_weights_and_a_split_from_the_end(both):
    def build(k):
        model = k.Sequential([k.Input((3,))])
        penalties = {"kernel_regularizer": "l2", "activity_regularizer": k.regularizers.L1(0.01)}
        model.add(k.layers.Dense(5, kernel_constraint=k.constraints.MaxNorm(0.5), **penalties))
        model.add(k.layers.BatchNormalization(momentum=0.8))
        model.add(k.layers.Dense(3, "softmax"))
        loss, top = "sparse_categorical_crossentropy", k.metrics.SparseTopKCategoricalAccuracy(2)
        model.compile("sgd", loss, metrics=["accuracy", top], weighted_metrics=["acc"])
        return model

    ours, theirs = fit_both(both, build, X, LABELS, validation_split=0.2, sample_weight=WEIGHTS)
    assert_same(*(m.evaluate(X[:8], LABELS[:8], verbose=0) for m in (ours, theirs)), 1e-4)


def test_two_inputs_and_two_outputs_by_name(both):
    def build(k):
        wide, deep = k.Input((1,), name="wide"), k.Input((2,), name="deep")
        hidden = k.layers.Dense(3, "relu")(deep)
        joined = k.layers.concatenate([wide, k.ops.square(hidden) + 1])
        outputs = (
            k.layers.Dense(1, name="value")(joined),
            k.layers.Dense(1, "sigmoid", name="sign")(hidden),
        )
        model = k.Model([wide, deep], list(outputs))
        losses = {"value": "mse", "sign": "binary_crossentropy"}
        metrics = {"value": ["mae"], "sign": ["accuracy", k.metrics.AUC()]}
        model.compile("sgd", losses, {"value": 0.1, "sign": 1.0}, metrics)
        return model

    x, y = {"wide": X[:, 0], "deep": X[:, 1:]}, {"value": Y, "sign": 1.0 * (Y > 0)}
    ours, theirs = fit_both(both, build, x, y, validation_data=(x, y))
    assert_same(*(m.evaluate(x, y, 8, verbose=0) for m in (ours, theirs)), 1e-4)
    predictions = ours.predict([X[:, :1], X[:, 1:]], verbose=0)
    assert isinstance(predictions, list)
    assert_same(predictions, theirs.predict(x, verbose=0), 1e-4)
    assert (ours.input_shape, ours.output_shape) == (theirs.input_shape, theirs.output_shape)


def test_padding_counts_in_neither_the_loss_nor_the_metrics(both):
    def build(k):
        embedding = k.layers.Embedding(5, 3, mask_zero=True)
        model = k.Sequential([k.Input((4,)), embedding, k.layers.Dense(5, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        return model

    y = TOKENS[::-1]
    model, _ = fit_both(both, build, TOKENS, y, validation_data=(TOKENS[:16], TOKENS[:16]))
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    is_right = model.predict(TOKENS, verbose=0).argmax(-1) == y
    accuracy = is_right[TOKENS > 0].mean()  # as Keras has it on TensorFlow, but not on JAX
    assert model.evaluate(TOKENS, y, verbose=0)[1] == pytest.approx(accuracy)


def test_subclasses_of_layer_model_loss_and_metric(both):
    def build(k):
        class Linear(k.layers.Layer):
            def build(self, input_shape):
                self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)
                self.w = self.add_weight(name="w", shape=(input_shape[-1], 2), regularizer="l1")

            def call(self, inputs, training=False):
                if training:
                    self.calls.assign(self.calls + 1)
                self.add_loss(0.1 * k.ops.mean(inputs**2))
                return k.ops.matmul(inputs, self.w)

        class Network(k.Model):
            def __init__(self):
                super().__init__()
                self.stack = [k.layers.Dense(3, "tanh"), Linear()]

            def call(self, x, training=False):
                for layer in self.stack:
                    x = layer(x)
                return k.ops.sum(x, axis=1, keepdims=True)

            def compute_loss(self, x, y, y_pred, sample_weight=None):
                return super().compute_loss(x, y, y_pred, sample_weight) + k.ops.mean(x * y_pred)

        class Cubic(k.losses.Loss):
            def call(self, y_true, y_pred):
                return k.ops.abs(y_true - y_pred[:, 0]) ** 3 / 10

        class Largest(k.metrics.Metric):
            def __init__(self):
                super().__init__(name="largest")
                self.value = self.add_weight(shape=(), initializer="zeros", name="value")

            def update_state(self, y_true, y_pred, sample_weight=None):
                self.value.assign(k.ops.maximum(1 * self.value, k.ops.max(y_pred)))

            def result(self):
                return 1 * self.value

        def spread(y_true, y_pred):
            return k.ops.std(y_pred)

        model = Network()
        model(X)
        model.compile("sgd", Cubic(), metrics=[Largest(), spread], run_eagerly=k is not keras)
        return model

    fit_both(both, build, X, Y, validation_split=0.4)


def test_callbacks_see_and_do_what_they_do_in_keras(both, tmp_path):
    events = {}

    def callbacks(k):
        seen = events.setdefault(k, [])

        class Spy(k.callbacks.Callback):
            def on_batch_end(self, batch, logs=None):
                seen.append([batch, logs["loss"]])

            def on_test_batch_end(self, batch, logs=None):
                seen.append([-batch, logs["mae"]])

            def on_epoch_end(self, epoch, logs=None):
                seen.append([epoch, float(self.model.optimizer.learning_rate.numpy())])

        return [
            k.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=10, cooldown=1),
            k.callbacks.EarlyStopping(min_delta=10, patience=3, restore_best_weights=True),
            k.callbacks.CSVLogger(tmp_path / f"{k.__name__}.csv"),
            Spy(),
        ]

    def build(k):
        return regression(k, metrics=["mae"])

    options = {"validation_data": (X[:16], Y[:16]), "initial_epoch": 2, "epochs": 12}
    fit_both(both, build, X, Y, callbacks=callbacks, **options)
    assert_same(events[both[0]], events[both[1]], 1e-4)
    files = [(tmp_path / f"{k.__name__}.csv").read_text().splitlines() for k in both]
    assert (files[0][0], len(files[0])) == (files[1][0], len(files[1]))


def test_steps_class_weights_and_a_rare_validation(both):
    def build(k):
        model = k.Sequential([k.Input((3,)), k.layers.Dense(3, "softmax")])
        model.compile("sgd", "categorical_crossentropy", metrics=["accuracy"])
        return model

    y = np.eye(3)[LABELS]
    validation = {"validation_data": (X, y), "validation_freq": 2, "validation_steps": 2}
    fit_both(both, build, X, y, class_weight={0: 2, 1: 1, 2: 0.5}, **validation)


def test_a_stateful_layer_goes_on_where_the_last_batch_ended():
    """Keras does so on TensorFlow, but not on JAX."""
    rnn = layers.SimpleRNN(1, stateful=True)
    model = keras.Sequential([keras.Input(batch_shape=(20, 3, 1)), rnn])
    whole = layers.SimpleRNN(1)
    whole.build((None, 6, 1))
    whole.set_weights(rnn.get_weights())
    wanted = whole(np.hstack([X[:20], X[20:]])[..., None]).numpy()
    for _ in range(2):
        assert_same(model.predict(X[..., None], verbose=0)[20:], wanted)
        model.reset_states()


def test_single_batches_and_generators(both):
    ours, theirs = twins(both, lambda k: regression(k, metrics=["mae"]))
    for rows in slice(8), slice(8, 16):
        assert_same(*(model.train_on_batch(X[rows], Y[rows]) for model in (ours, theirs)))
    assert_same(*(m.test_on_batch(X[:8], Y[:8], return_dict=True) for m in (ours, theirs)))

    def batches():
        while True:
            yield X[:8], Y[:8]

    runs = [m.fit(batches(), steps_per_epoch=2, **IN_ORDER) for m in (ours, theirs)]
    assert_same(runs[0].history, runs[1].history)
    assert_same(*(m.evaluate(batches(), steps=2, verbose=0) for m in (ours, theirs)))
    assert_same(*(m.predict(batches(), steps=2, verbose=0) for m in (ours, theirs)))


def test_printed_progress_reads_as_that_of_keras(both, capsys):
    printed = []
    for model in twins(both, lambda k: regression(k, metrics=["mae"])):
        model.fit(X, Y, validation_split=0.2, **IN_ORDER | {"verbose": 2})
        model.evaluate(X, Y, 8, verbose=2)
        printed.append(re.sub(r"\d+(\.\d+|[mu]?s)", "#", capsys.readouterr().out))
    assert printed[0] == printed[1]


@pytest.mark.parametrize(("at_compile", "later"), [(False, False), (False, True), (True, False)])
def test_a_frozen_discriminator_learns_by_itself_but_not_in_its_gan(at_compile, later):
    generator = keras.Sequential([layers.Dense(3, input_shape=(3,))])
    discriminator = keras.Sequential(
        [keras.Input((3,)), layers.BatchNormalization(), layers.Dense(1, "sigmoid")]
    )
    discriminator.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    discriminator.trainable = at_compile
    gan = keras.Sequential([generator, discriminator])
    gan.compile("sgd", "binary_crossentropy")

    def changed_by(step):
        before = generator.get_weights(), discriminator.get_weights()
        step(X, np.ones(40))
        after = generator.get_weights(), discriminator.get_weights()
        return [
            {not np.array_equal(*each) for each in zip(*pair, strict=True)}
            for pair in zip(before, after, strict=True)
        ]

    for _ in range(2):
        discriminator.trainable = later
        assert changed_by(discriminator.train_on_batch) == [{False}, {True}]
        assert changed_by(gan.train_on_batch) == [{True}, {False}]
        assert changed_by(lambda x, y: gan.fit(x, y, verbose=0)) == [{True}, {False}]
        assert discriminator.trainable == later


def test_freezing_a_layer_after_compile_holds():
    model = regression(keras)
    model.layers[0].trainable = False
    before = model.get_weights()
    model.fit(X, Y, verbose=0)
    same = [np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]
    assert same == [True, True, False, False]


def test_dropout_acts_in_fit_and_where_it_is_asked_to():
    class AlwaysDropout(layers.Dropout):
        def call(self, inputs, training=None):
            return super().call(inputs, training=True)

    ones, start = np.ones((40, 3)), keras.Input((3,))
    model = keras.Model(start, layers.Dense(1)(layers.Dropout(0.5)(start)))
    assert np.ptp(model(ones).numpy()) == 0 < np.ptp(model(ones, training=True).numpy())
    model.compile(keras.optimizers.SGD(0.0), "mse")
    y = model.predict(ones, verbose=0)
    assert model.evaluate(ones, y, verbose=0) == 0 < model.train_on_batch(ones, y)
    for end in AlwaysDropout(0.5)(start), layers.Dropout(0.5)(start, training=True):
        assert set(keras.Model(start, end).predict(ones, verbose=0).flat) == {0, 2}


def test_a_step_of_ones_own_with_a_tracker():
    class Halving(keras.Model):
        def __init__(self):
            super().__init__()
            self.value, self.tracker = self.add_weight((), "ones"), keras.metrics.Mean("loss")

        def train_step(self, data):
            loss = self.value**2
            loss.backward()
            self.optimizer.apply([self.value.grad], [self.value])
            self.tracker.update_state(loss)
            return {"loss": self.tracker.result()}

    model = Halving()
    model.compile(keras.optimizers.SGD(0.25))
    history = model.fit(X, epochs=2, batch_size=20, verbose=0).history
    assert history == {"loss": [(1 + 1 / 4) / 2, (1 / 16 + 1 / 64) / 2]}


def test_divergence_gives_the_history_of_keras_and_a_warning():
    model = regression(keras, keras.optimizers.SGD(1e6), metrics=["mae"])
    with pytest.warns(RuntimeWarning, match="diverged in epoch 1"):
        history = model.fit(X, 1e6 * Y, validation_split=0.2, **IN_ORDER).history
    assert list(history) == ["loss", "mae", "val_loss", "val_mae"]
    assert np.isnan(list(history.values())).sum() == 12
    run = model.fit(X, 1e6 * Y, callbacks=[keras.callbacks.TerminateOnNaN()], **IN_ORDER)
    assert run.epoch == [0]


def test_a_checkpoint_keeps_its_best_score_and_names_its_files(tmp_path):
    class Noting(keras.callbacks.ModelCheckpoint):
        def save(self, path):
            saved.append(path)

    saved, model = [], regression(keras)
    best = Noting("{epoch:02d}-{loss:.0f}.keras", "loss", save_best_only=True)
    losses = model.fit(X, Y, callbacks=[best], **IN_ORDER).history["loss"]
    model.fit(X, 10 * Y, callbacks=[best, Noting("batch {batch}.keras", save_freq=7)], **IN_ORDER)
    by_epoch = [f"0{n + 1}-{losses[n]:.0f}.keras" for n in range(3)]
    assert saved == [*by_epoch, "batch 2.keras", "batch 4.keras"]


def test_a_diagnosis_leaves_the_layers_of_later_models_alone(tmp_path):
    pytest.importorskip("h5py", reason="h5py is not installed")
    model = regression(keras)
    model.fit(X, Y, **IN_ORDER).diagnose()
    model.save(tmp_path / "model.keras")
    assert type(keras.models.load_model(tmp_path / "model.keras").layers[0]) is keras.layers.Dense


def test_data_frames_and_series():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abc"), index=np.arange(40)[::-1]).assign(
        c=X[:, 2] > 0
    )
    normalization = layers.Normalization()
    normalization.adapt(frame)
    model = keras.Sequential([normalization, layers.Dense(1)])
    model.compile("adam", "mse")
    twin = keras.models.clone_model(model)
    twin.build((None, 3))
    model.build((None, 3))
    twin.set_weights(model.get_weights())
    twin.compile("adam", "mse")
    found = model.fit(frame, pandas.Series(Y, frame.index), validation_split=0.2, **IN_ORDER)
    array = frame.to_numpy(float)
    assert_same(found.history, twin.fit(array, Y, validation_split=0.2, **IN_ORDER).history)
    assert_same(model.predict(frame.set_axis(list("xyz"), axis=1), verbose=0), twin(array).numpy())
    assert_same(normalization.mean.numpy(), array.mean(0, keepdims=True))


def test_a_model_tells_what_it_holds_as_in_keras(both):
    def describe(k):
        model = k.Sequential([k.layers.Conv1D(2, 3, input_shape=(None, 3)), k.layers.LSTM(2)])
        model.add(k.layers.Dense(4, name="last"))
        model.add(k.layers.Dense(1))
        model.pop()
        model.layers[0].trainable = False
        inner = k.Model(model.inputs, [layer.output for layer in model.layers])
        lines = []
        model.summary(print_fn=lambda text, **_: lines.append(text))
        return [
            [layer.name for layer in inner.layers],
            [model.input_shape, model.output_shape, inner.output_shape, model.count_params()],
            [model.get_layer("last").units, len(model.trainable_weights), len(model.variables) > 6],
            [each.shape for each in model.non_trainable_weights],
            re.findall(r"[\w-]+ params: \d+ \(.*\)|\(None.*?\)", "".join(lines)),
            k.models.clone_model(inner).count_params(),
        ]

    assert describe(both[0]) == quietly(describe, both[1])


def test_a_clone_keeps_the_users_functions_and_a_change_in_them_is_noticed():
    settings = {"factor": 2}

    class Scale(keras.Layer):
        def call(self, x):
            return settings["factor"] * x

    def error(y_true, y_pred):
        return settings["factor"] * abs(y_true - y_pred)

    stack = [layers.Lambda(lambda x: x + 1), Scale(), layers.Activation(lambda x: -x)]
    model = keras.models.clone_model(keras.Sequential([keras.Input((3,)), *stack]))
    model.compile(loss=error)
    for factor in 2, 3:
        settings["factor"] = factor
        assert_same(model.predict(X, verbose=0), -factor * (X + 1))
        wanted = factor**2 * np.abs(X + 1).mean()
        assert model.evaluate(X, 0 * X, verbose=0) == pytest.approx(wanted)


def test_as_many_metrics_as_outputs_are_one_for_each():
    class Two(keras.Model):
        def call(self, x):
            return {"a": x, "b": 2 * x}

    model = Two()
    model.compile(loss="mse", metrics=["mae", "mse"])
    logs = model.evaluate(X, {"a": X, "b": X}, verbose=0, return_dict=True)
    assert list(logs) == ["a_loss", "a_mae", "b_loss", "b_mse", "loss"]


def test_bad_input_leaves_a_clear_error():
    model = keras.Sequential([layers.Dense(2, "softmax", input_shape=[3])])
    with pytest.raises(nl.InputError, match="compile"):
        model.fit(X, LABELS)
    model.compile(loss="sparse_categorical_crossentropy")
    with pytest.raises(nl.InputError, match="label 2"):
        model.fit(X, LABELS)
    with pytest.raises(nl.InputError, match="built for 3 values"):
        model.predict(X[:, :2])


def test_netling_does_not_load_the_face_nor_the_face_keras():
    program = (
        "import sys; from netling import *; assert 'netling.keras' not in sys.modules;"
        "from netling.keras.layers import *; Dense, Input, concatenate;"
        "assert input is __builtins__.input and not {'keras', 'jax', 'h5py'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_sequential_of_the_layers_of_a_functional_model(both, capsys, tmp_path):
    def build(k):
        x = k.Input((3,))
        hidden = k.layers.Dense(4, name="hidden")(x)
        model = k.Model(x, [hidden, k.layers.Dense(1, name="last")(hidden)])
        assert model.output_names == ["hidden", "last"]
        return k.Sequential([*model.layers[:-1], k.layers.Dense(5)])

    ours, theirs = twins(both, build)
    assert_same(ours(X), theirs(X))
    keras.utils.plot_model(ours, tmp_path / "model.png", dpi=20)
    ours.summary()
    assert re.findall(r"\(None, (\d)\)", capsys.readouterr().out) == ["4", "5"]


def test_tensorboard_reads_the_history(tmp_path):
    events = pytest.importorskip(
        "tensorboard.backend.event_processing.event_accumulator", reason="it is not installed"
    )
    callbacks = [keras.callbacks.TensorBoard(tmp_path)]
    run = regression(keras).fit(X, Y, validation_split=0.2, callbacks=callbacks, **IN_ORDER)
    for folder, tag, wanted in [
        ("train", "epoch_loss", run.history["loss"]),
        ("train", "epoch_learning_rate", [0.01] * 3),
        ("validation", "epoch_loss", run.history["val_loss"]),
    ]:
        found = events.EventAccumulator(str(tmp_path / folder)).Reload().Tensors(tag)
        assert [each.step for each in found] == run.epoch
        assert_same([each.tensor_proto.float_val[0] for each in found], wanted)
