"""Promises that hold for every method: no torch, clear errors, untouched inputs, kept dtypes."""

import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from denge import reference as ref

X = np.array([[1.0, 10], [2, 20], [3, 60]])
DY = np.array([[1.0, 0], [-2, 3], [4, 1]])
ONES, ZEROS = np.ones(2), np.zeros(2)


def test_imports_neither_torch_nor_the_rest_of_denge():
    code = (
        "import sys, denge.reference\n"
        "print([m for m in sys.modules if m.startswith(('torch', 'denge.')) and 'denge.reference' not in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_function_and_class_is_exported():
    modules = [m.name for m in pkgutil.iter_modules(ref.__path__) if not m.name.startswith("_")]
    defined = {
        name
        for module in (import_module(f"denge.reference.{name}") for name in modules)
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (inspect.isfunction(value) or inspect.isclass(value))
        and value.__module__ == module.__name__
    }
    assert defined == set(ref.__all__)


def there_and_back(layer, training):
    return lambda X, dY: (layer().forward(X, training), backward(layer(), X, dY, training))


def backward(layer, X, dY, training):
    layer.forward(X, training)
    return layer.backward(dY)


CALLS = {
    "batchnorm_forward": (ref.batchnorm_forward, X, ONES, ZEROS),
    "batchnorm_backward": (ref.batchnorm_backward, DY, X, ONES),
    "BatchNorm training": (there_and_back(lambda: ref.BatchNorm(2), True), X, DY),
    "BatchNorm evaluation": (there_and_back(lambda: ref.BatchNorm(2), False), X, DY),
    "layernorm_forward": (ref.layernorm_forward, X, ONES, ZEROS),
    "layernorm_backward": (ref.layernorm_backward, DY, X, ONES),
    "rmsnorm_forward": (ref.rmsnorm_forward, X, ONES),
    "rmsnorm_backward": (ref.rmsnorm_backward, DY, X, ONES),
    "groupnorm_forward": (lambda *a: ref.groupnorm_forward(*a, 1), X, ONES, ZEROS),
    "groupnorm_backward": (lambda *a: ref.groupnorm_backward(*a, 1), DY, X, ONES),
    "l2_penalty": (lambda W: ref.l2_penalty(W, np.float64(0.1))[1], X),
    "l1_penalty": (lambda W: ref.l1_penalty(W, np.float64(0.1))[1], X),
    "weight_decay_step": (lambda *a: ref.weight_decay_step(*a, 0.1, 0.1), X, DY),
    "dropout training": (lambda x: ref.dropout(x, np.float64(0.3), True), X),
    "dropout evaluation": (lambda x: ref.dropout(x, 0.3, False), X),
    "Dropout": (there_and_back(lambda: ref.Dropout(0.3), True), X, DY),
    "fit_ridge": (lambda *a: ref.fit_ridge(*a, 1, 0.1), X[:, 0], X[:, 1]),
    "signal_through_depth": (lambda X, W: ref.signal_through_depth(X, [W], "gelu", "batch"), X, DY),
    "gradient_through_depth": (lambda X, W: ref.gradient_through_depth(X, [W], "gelu", "layer"), X, DY),
    "Network": (lambda X, W: ref.Network([W, np.transpose(W)], norm="rms").forward(X), X, DY),
}


def results(function, *arguments):
    result = function(*arguments)
    return result if isinstance(result, tuple | list) else [result]


@pytest.mark.parametrize("name", CALLS)
def test_inputs_are_neither_modified_nor_returned(name):
    function, *arguments = CALLS[name]
    copies = [a.copy() for a in arguments]
    for result in results(function, *copies):
        assert not any(np.shares_memory(result, copy) for copy in copies)
    for copy, original in zip(copies, arguments, strict=True):
        np.testing.assert_array_equal(copy, original)


@pytest.mark.parametrize("name", CALLS)
def test_float32_stays_float32(name):
    function, *arguments = CALLS[name]
    singles = results(function, *(a.astype(np.float32) for a in arguments))
    for single, double in zip(singles, results(function, *arguments), strict=True):
        assert single.dtype == np.float32
        np.testing.assert_allclose(single, double, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("convert", [lambda a: a.astype(int), lambda a: a.astype(int).tolist()])
@pytest.mark.parametrize("name", CALLS)
def test_integers_and_lists_give_what_floats_give(name, convert):
    function, *arguments = CALLS[name]
    for got, wanted in zip(
        results(function, *map(convert, arguments)), results(function, *arguments), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-12, strict=True)


BAD = [
    (lambda: ref.dropout(X, 1, True), r"p must be in \[0, 1\), got 1"),
    (lambda: ref.dropout(X, -0.1, False), r"p must be in \[0, 1\)"),
    (lambda: ref.dropout(X, float("nan"), True), r"p must be in \[0, 1\)"),
    (lambda: ref.dropout([], 0.5, True), "x must not be empty"),
    (lambda: ref.Dropout("half"), r"p must be in \[0, 1\)"),
    (lambda: ref.Dropout(0.5).backward(X), "Call forward first"),
    (lambda: ref.l2_penalty(X, -1), "lam must be a finite number of at least 0, got -1"),
    (lambda: ref.l1_penalty(X, float("inf")), "lam must be a finite"),
    (lambda: ref.l2_penalty([["a"]], 1), "W must hold real numbers"),
    (lambda: ref.l2_penalty([[1], [1, 2]], 1), "W must be an array of numbers with rows of one length"),
    (lambda: ref.weight_decay_step(X, ONES, 0.1, 0.1), r"gradient must have shape \(3, 2\), got \(2,\)"),
    (lambda: ref.batchnorm_forward(X, ONES, ZEROS, eps=-1), "eps must be a finite number of at least 0"),
    (lambda: ref.batchnorm_forward(X[:1], ONES, ZEROS, eps=0), "eps must be above 0"),
    (lambda: ref.batchnorm_forward(X, [1], ZEROS), r"gamma must have shape \(2,\), got \(1,\)"),
    (lambda: ref.batchnorm_forward(X, ONES, [0, 0, 0]), r"beta must have shape \(2,\)"),
    (lambda: ref.batchnorm_forward(X[:0], ONES, ZEROS), "X must not be empty"),
    (lambda: ref.batchnorm_forward(ONES, ONES, ZEROS), r"X must have shape \(N, C\) or \(N, C, H, W\)"),
    (lambda: ref.batchnorm_backward(X.T, X, ONES), r"dY must have shape \(3, 2\)"),
    (lambda: ref.BatchNorm(3).forward(X, True), "X must have 3 channels"),
    (lambda: ref.BatchNorm(2, momentum=1), r"momentum must be in \[0, 1\)"),
    (lambda: ref.layernorm_forward(X, [1, 1, 1], ZEROS), r"gamma must have shape \(2,\)"),
    (lambda: ref.layernorm_forward(ONES, ONES, ZEROS), r"X must have shape \(N, D\) or \(N, T, D\)"),
    (lambda: ref.rmsnorm_forward(X, 1), r"gamma must have shape \(2,\)"),
    (lambda: ref.groupnorm_forward(X, ONES, ZEROS, 3), "groups must divide the 2 channels"),
    (lambda: ref.groupnorm_forward(X, ONES, ZEROS, 0), "groups must be a whole number of at least 1"),
    (lambda: ref.he_std(0), "fan_in must be a whole number of at least 1"),
    (lambda: ref.fans((3,)), r"shape must be \(outputs, inputs\)"),
    (lambda: ref.random_weights((3, 2), "kaiming"), "std must be one of 'xavier', 'glorot', 'he'"),
    (lambda: ref.random_weights((3, 2), 1, "gauss"), "distribution must be one of"),
    (lambda: ref.depth_stds(-1, False), "std must be a finite number of at least 0"),
    (lambda: ref.signal_through_depth(X, [X.T]), r"weights must have shape \(outputs, 2\)"),
    (lambda: ref.signal_through_depth(X, [X], "swish"), "activation must be one of"),
    (lambda: ref.fit_ridge([1, 2], [1], 1, 0), r"y must have shape \(2,\)"),
    (lambda: ref.fit_ridge([1, 2], [1, 2], 1.5, 0), "degree must be a whole number of at least 0"),
    (lambda: ref.fit_ridge([1, 2], [1, np.nan], 1, 0), "must be finite"),
    (lambda: ref.choose_lambda(ref.noisy_sine(), 9, []), "candidates must hold at least one"),
    (lambda: ref.early_stopping([(1.0, None)], 0), "patience must be a whole number of at least 1"),
    (lambda: ref.early_stopping([(np.nan, None)], 1), "finite validation loss"),
    (lambda: ref.numerical_gradient(np.sin, ONES), r"f\(x\) must have shape \(\)"),
    (lambda: ref.numerical_gradient(np.sum, ONES, h=0), "h must be above 0"),
    (lambda: ref.Network([]), "weights must hold at least one"),
    (lambda: ref.Network([X]).step(X, [0, 1, 3], 0.1), "y must hold whole class numbers from 0 to 2"),
    (lambda: ref.Network([X]).fit(X, [0, 1, 2], X, [0]), r"y_val must have shape \(3,\)"),
]


@pytest.mark.parametrize(("call", "message"), BAD)
def test_bad_input_names_the_argument_and_what_was_expected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
