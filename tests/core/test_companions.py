import copy
import pickle

import numpy as np
import pytest

import netling as nl
from netling.core.tensor import Companion
from netling.nn.logits import logits_of


def total(primitive, result, *inputs, **attributes):
    return sum(each for each in map(COUNT.of, inputs) if each is not None)


# Follows element-wise operations, except for `exp`, and of the reductions only `sum`.
COUNT = Companion(
    "count", {"elementwise": total, "sum": total, "exp": lambda *_: None}, crosses_jit=True
)
LOCAL = Companion("local")


def counted(count):
    x = nl.tensor([1.0, 2.0])
    COUNT.attach(x, nl.tensor(count))
    LOCAL.attach(x, nl.tensor(0))
    return x


@pytest.mark.parametrize("wrap", [lambda function: function, nl.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: a + b, 8),
        (lambda a, b: 2 * nl.tanh(b), 5),
        (lambda a, b: a.sum(keepdims=True), 3),
        (lambda a, b: a.max(keepdims=True), None),
        (lambda a, b: nl.exp(a), None),
        (lambda a, b: a[::-1], None),
    ],
)
def test_a_companion_follows_the_operations_that_it_has_rules_for(wrap, function, expected):
    result = wrap(function)(counted(3), counted(5))
    found = COUNT.of(result)
    assert (None if found is None else found.item()) == expected
    assert LOCAL.of(result) is None


def test_compiled_code_takes_a_companion_as_an_input_and_notices_its_absence():
    function = nl.jit(lambda x: x * (1 if COUNT.of(x) is None else COUNT.of(x)))
    inputs = counted(3), counted(5), nl.tensor([1.0, 2.0])
    assert [function(each).tolist() for each in inputs] == [[3, 6], [5, 10], [1, 2]]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_the_mask_and_logits_and_changes_alone(duplicate):
    x = nl.softmax(np.zeros((1, 2, 3)))
    x.mask = [[True, False]]
    other = duplicate(x)
    assert other.mask.tolist() == [[True, False]]
    assert logits_of(other[0]).values.tolist() == [[0, 0, 0]] * 2
    other.mask = None
    assert other.mask is None
    assert x.mask.tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("view", "keeps_classes"),
    [
        (lambda x: x.reshape(6, 4), True),
        (lambda x: x.transpose(1, 0, 2), True),
        (lambda x: x[1, ::-1], True),
        (lambda x: x.reshape(2, 12), False),
        (lambda x: x.transpose(0, 2, 1), False),
        (lambda x: x[..., :2], False),
        (lambda x: x[0, 0, 0], False),
    ],
)
def test_logits_follow_views_but_softmax_needs_all_its_classes(view, keeps_classes, random):
    scores = random.standard_normal((2, 3, 4), np.float32)
    np.testing.assert_array_equal(logits_of(view(nl.sigmoid(scores))).values, view(scores))
    logits = logits_of(view(nl.softmax(scores)))
    if keeps_classes:
        np.testing.assert_array_equal(logits.values, view(scores))
    else:
        assert logits is None
