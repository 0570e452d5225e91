"""Options are spelled for the interface that shows a message, and users' text stays as it is."""

import ast
import pickle
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netling as nl
from netling.messages import COMMAND, PYTHON, Message, worded

TRICKY = st.lists(st.sampled_from(["`ignore`", "{x}", "--seed", "'", '"', " ", "가", "$(", "\\"]))


@pytest.mark.parametrize(
    ("template", "in_python", "in_the_command"),
    [
        ("`keep_case`", "keep_case=", "--keep-case"),
        ("`task=regression`", "task='regression'", "--task regression"),
        ("`day_first=False`", "day_first=False", "--month-first"),
        ("`hidden=[8, 4]`", "hidden=[8, 4]", "--hidden 8,4"),
        ("`hidden=[]`", "hidden=[]", "--hidden none"),
        ("`repair`", "result.repair()", "--repair"),
    ],
)
def test_spellings(template, in_python, in_the_command):
    error = nl.InputError("Before: " + Message("{inner}.", inner=nl.InputError(Message(template))))
    for each in error, pickle.loads(pickle.dumps(error)):
        assert str(each) == worded(each, PYTHON) == f"Before: {in_python}."
        assert worded(each, COMMAND) == f"Before: {in_the_command}."


@given(TRICKY.map("".join))
def test_a_users_text_stays_text(name):
    assert worded(Message("{name}", name=name) + name, COMMAND) == 2 * name
    advice = Message("`ignore={name}`", name=name)
    assert shlex.split(worded(advice, COMMAND)) == ["--ignore", name]
    assert ast.literal_eval(advice.removeprefix("ignore=")) == name


def test_python_never_hears_of_a_flag():
    """Outside the command's own package, no text spells an option with two hyphens."""
    root, found = Path(nl.__file__).parent, []
    for path in root.rglob("*.py"):
        if path.parent.name != "cli" and path.name != "messages.py":
            tree = ast.parse(path.read_text("utf-8"))
            docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            found += [
                f"{path.relative_to(root)}: {node.value}"
                for node in ast.walk(tree)
                if isinstance(node, ast.Constant) and id(node) not in docstrings
                if isinstance(node.value, str) and re.search(r"(^|\s)--[a-z]{2}", node.value)
            ]
    assert found == []


def test_the_call_in_a_result_repeats_it(random):
    data = {"x": random.random(60), "id": np.arange(60), "y": random.random(60)}
    result = nl.train(data, "y", hidden=[4], epochs=2, ignore=["id"], seed=3)
    call = result.interface.train_call(result.source, result.options)
    assert eval(call, {"nl": nl, "data": data}).scores == result.scores
