"""The fixes that are worth trying for each finding, the plainest first."""

from dataclasses import replace
from typing import Any

from netling.diagnosis.case import Case
from netling.diagnosis.plans import Plan
from netling.diagnosis.probes import usual_rate
from netling.text import counted, figure
from netling.training.callbacks import EarlyStopping

_ADAM_RATE = 0.003
_ENOUGH_STEPS, _MOST_EPOCHS = 6000, 500
_SECONDS_PER_WORK, _SECONDS_PER_ROW = 2e-10, 3e-7  # slow guesses: a clock would not repeat


def unchanged(case: Case) -> Plan:
    """The run's own settings. A later `fit` of a model also counts the epochs before it."""
    assert case.record is not None
    optimizer, epochs = case.optimizer, case.record.options["epochs"]
    if optimizer is not None and not case.is_pretrained:
        epochs = max(epochs, round(float(optimizer.iterations.numpy()) / case.steps_per_epoch))
    return Plan(
        epochs,
        float(f"{case.rate:.6g}") if optimizer else _ADAM_RATE,
        decays=optimizer is not None and optimizer.schedule is not None,
        stops_early=any(isinstance(each, EarlyStopping) for each in case.record.callbacks),
    )


def candidates(code: str, plan: Plan, case: Case, seconds: float) -> list[Plan]:
    """`code` was found in `case`, the run that `plan` gave. Each may take about `seconds`."""
    usual = usual_rate(case.optimizer) if case.optimizer else _ADAM_RATE
    longer = _longer(plan, case, seconds)
    adam = {"optimizer": "Adam", "rate": _ADAM_RATE}
    tuned = adam | longer
    relu = {"activation": "relu", "initializer": "he_normal"}
    fresh = {"initializer": "glorot_uniform"}
    slower: list[dict[str, Any]] = [
        {"rate": float(f"{plan.rate / 10:.2g}")},
        {"rate": min(usual, float(f"{plan.rate / 100:.2g}"))},
        tuned | {"clips": True, "decays": True},
    ]
    added = plan.added_layers + max(3 - len(case.last.mixing), 0)
    larger = {"widening": 4 * plan.widening, "added_layers": added}
    guarded = {"stops_early": True}
    changes: dict[str, list[dict[str, Any]]] = {
        "unscaled_inputs": [{"scales_inputs": True}, {"scales_inputs": True} | tuned],
        "unscaled_targets": [{"scales_targets": True} | each for each in (adam, tuned)],
        "missing_activation": [{"activation": "relu"}, {"activation": "relu"} | tuned],
        "exploding_gradients": [fresh, fresh | tuned | {"clips": True}],
        "vanishing_gradients": [relu, relu | tuned, {"normalizes": True} | tuned],
        "dead_units": [fresh, fresh | {"activation": "leaky_relu"} | tuned],
        "diverged": slower,
        "unstable": slower,
        "undertrained": [*[{"rate": usual}] * (plan.rate < usual / 8), longer, tuned],
        "underfitting": [
            larger,
            larger
            | adam
            | _longer(plan, case, seconds / 10)
            | {"dropout": 0.0, "activation": "relu"},
        ],
        "overfitting": [
            guarded,
            guarded | {"dropout": 0.4},
            guarded | {"optimizer": "AdamW", "rate": _ADAM_RATE, "weight_decay": 2.0},
            guarded | {"widening": plan.widening / 8},
        ],
        "no_better_than_baseline": [guarded, tuned],
    }
    return [replace(plan, **each) for each in changes[code]]


def _longer(plan: Plan, case: Case, seconds: float) -> dict[str, Any]:
    wanted = max(_ENOUGH_STEPS / case.steps_per_epoch, 4 * plan.epochs)
    affordable = seconds / (case.rows * (case.last.work * _SECONDS_PER_WORK + _SECONDS_PER_ROW))
    epochs = int(float(f"{min(wanted, affordable, _MOST_EPOCHS):.1g}"))
    return {"epochs": max(epochs, plan.epochs), "stops_early": True}


def difference(plan: Plan, case: Case) -> str:
    """In words, how a plan differs from the run."""
    start, dropout = unchanged(case), plan.dropout
    kinds = {type(each.layer).__name__ for each in case.last.calls}
    is_new = plan.optimizer != type(case.optimizer).__name__
    words = {
        "scales_inputs": "scale the inputs",
        "scales_targets": "scale the targets",
        "activation": f"{plan.activation} activations",
        "initializer": "new first weights",
        "normalizes": "batch normalization",
        "widening": ("wider" if plan.widening > 1 else "narrower") + " layers",
        "added_layers": counted(plan.added_layers, "more hidden layer"),
        "dropout": f"dropout {dropout:g}" if dropout else "no dropout" * ("Dropout" in kinds),
        "optimizer": f"{plan.optimizer}" * is_new,
        "rate": f"learning rate {figure(plan.rate)}",
        "decays": "a falling rate",
        "clips": "clipping",
        "weight_decay": "weight decay",
        "epochs": counted(plan.epochs, "epoch"),
        "stops_early": "early stopping",
    }
    if len(case.last.mixing) < 2:
        words["widening"] = words["activation"] = ""
    if any(each.is_bent_in_forward for each in case.last.mixing):  # which a plan cannot change
        words["activation"] = ""
    changed = (text for name, text in words.items() if getattr(plan, name) != getattr(start, name))
    return ", ".join(filter(None, changed)) or "new first weights"
