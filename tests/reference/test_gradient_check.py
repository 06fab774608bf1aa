import numpy as np
from numpy.testing import assert_allclose

from denge import reference as ref

X = np.random.default_rng(0).normal(size=(3, 2))


def sum_of_sines(x):
    return np.sin(x).sum()


def test_matches_a_closed_form_even_for_float32_input():
    single = X.astype(np.float32)
    assert_allclose(ref.numerical_gradient(sum_of_sines, single), np.cos(single.astype(float)), atol=1e-9)


def test_tells_a_right_gradient_from_a_slightly_wrong_one():
    assert ref.gradient_error(sum_of_sines, X, np.cos(X)) < 1e-6
    assert ref.gradient_error(sum_of_sines, X, 1.01 * np.cos(X)) > 1e-3
    assert not ref.gradient_error(sum_of_sines, X, X * np.nan) < 1e-6
    assert ref.gradient_error(lambda x: 1, X, 0 * X) == 0


def test_a_function_that_works_in_place_spoils_nothing():
    x = X.copy()
    assert_allclose(ref.numerical_gradient(lambda a: np.sin(a, out=a).sum(), x), np.cos(X), atol=1e-9)
    assert np.array_equal(x, X)
