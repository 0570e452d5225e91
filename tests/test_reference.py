"""docs/reference.md lists every public name with its true signature, and links lead somewhere."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import netling as nl
from netling import sklearn, sweeps
from netling.rl.tabular import TabularAgent
from netling.tasks.forecast_predictor import Forecaster
from netling.tasks.image_predictor import ImagePredictor
from netling.tasks.predictor import Predictor
from netling.tasks.result import Result
from netling.tasks.table_predictor import TablePredictor

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = {
    "nl": nl,
    "nl.datasets": nl.datasets,
    "nl.images": nl.images,
    "nl.random": nl.random,
    "nl.rl": nl.rl,
    "netling.sklearn": sklearn,
    "netling.sweeps": sweeps,
}
# What the page calls an instance: its class, and the members that only netling itself uses.
INSTANCES = {
    "layer": (
        nl.Layer,
        "build_once built check_features connect output_shape parts regularization remember walk",
    ),
    "model": (nl.Model, "compiled has_standard_steps optimizers output_shape_for remembered"),
    "sequential": (nl.Sequential, "build connect declared_inputs forward"),
    "optimizer": (nl.Optimizer, "forget slots_of"),
    "callback": (nl.Callback, "kept_epoch acts_between_epochs"),
    "run": (nl.Run, "append"),
    "result": (Result, ""),
    "predictor": (
        Predictor,
        "from_model outputs outputs_for outputs_for_encoded reading refuse_other_extras tabulate "
        "takes_several_files",
    ),
    "forecaster": (Forecaster, "continued evaluate extras kind outputs preprocessor_type tabulate"),
    "table_predictor": (
        TablePredictor,
        "evidence extras from_model interval_scores kind outputs outputs_for_encoded "
        "preprocessor_type remember summary tabulate",
    ),
    "image_predictor": (
        ImagePredictor,
        "evaluate kind predict preprocessor_type tabulate takes_several_files",
    ),
    "sweep": (sweeps.Sweep, ""),
    "agent": (nl.rl.Agent, "default_steps diverged policy source_of"),
    "agent_callback": (nl.rl.Callback, ""),
    "runs": (nl.rl.SeedRuns, "spread"),
    "tabular_agent": (TabularAgent, "explore move_towards policy start_episode update values"),
    "env": (nl.rl.TensorEnv, ""),
}
ENTRIES = re.findall(
    r"^- \[`([\w.]+)(\(.*?\))?`\]\(\S+\): (.+)$",
    (ROOT / "docs/reference.md").read_text("utf-8"),
    re.MULTILINE,
)


def resolve(name):
    owner, _, member = name.rpartition(".")
    return getattr(MODULES.get(owner) or INSTANCES[owner][0], member)


def signature(thing):
    """As the page writes it: without annotations, and without what is only passed on."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if function is nl.Layer.__init__ and thing is not nl.Layer:
        return "(**options)"
    if function is object.__init__:
        function = thing
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "unknown")
    ]
    text = str(inspect.Signature(parameters))
    return re.sub(r"dtype\(('\w+')\)", r"\1", text).replace("'", '"')


def public_names(module):
    return getattr(module, "__all__", None) or [
        name
        for name, thing in vars(module).items()
        if name[0] != "_" and getattr(thing, "__module__", "") == module.__name__
    ]


@pytest.mark.parametrize("prefix", MODULES)
def test_every_public_name_is_listed(prefix):
    names = {f"{prefix}.{name}" for name in public_names(MODULES[prefix])}
    assert names - {name for name, _, _ in ENTRIES} - MODULES.keys() == set()


@pytest.mark.parametrize("instance", INSTANCES)
def test_every_public_method_is_listed(instance):
    kind, internal = INSTANCES[instance]
    members = vars(kind).keys() - inspect.get_annotations(kind).keys() - set(internal.split())
    names = {f"{instance}.{name}" for name in members if name[0] != "_"}
    assert names - {name for name, _, _ in ENTRIES} == set()


def test_every_entry_exists_and_has_its_true_signature():
    stale = []
    for name, written, text in ENTRIES:
        thing = resolve(name)
        if alias := re.fullmatch(r"The same as `([\w.]+)`\.", text):
            assert thing is resolve(alias[1])
        elif not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
            assert not written, name
        elif signature(thing) == "(*operands)":  # the page names them
            assert thing(*[np.ones(2) for _ in written.split(",")]).shape == (2,)
        elif written != signature(thing):
            stale.append(name + signature(thing))
    assert not stale, "docs/reference.md should say:\n" + "\n".join(stale)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if "://" not in link and not resolves(link)] == []
