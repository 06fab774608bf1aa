import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from denge import DengeError
from denge.tabular.estimators import TunedClassifier, TunedRegressor

SMALL = {"candidates": 4, "folds": 2, "epochs": 40}


@parametrize_with_checks(
    [kind(candidates=2, folds=2, epochs=15) for kind in (TunedClassifier, TunedRegressor)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_expects():
    check_dataframe_column_names_consistency("TunedRegressor", TunedRegressor(candidates=1, epochs=1))


def orchard(rows, seed):
    """The price needs every column: a curve, a category, a date, and whether a value is missing."""
    random = np.random.default_rng(seed)
    size, days = random.uniform(-2, 2, rows), random.integers(0, 1000, rows)
    fruit, unrated = random.choice(["ayva", "incir", "üzüm"], rows), random.random(rows) < 0.3
    frame = pd.DataFrame(
        {
            "size": 1e6 * size,
            "fruit": fruit,
            "picked": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "rating": pd.array(np.where(unrated, None, random.integers(1, 6, rows)), "Int64"),
        },
        index=np.zeros(rows, int),
    )
    return frame, 5000 + 100 * (size**2 + 2 * (fruit == "incir") + days / 300 + 2 * unrated)


def test_learns_a_known_function_from_a_frame_as_it_is():
    (frame, price), (new_frame, new_price) = orchard(600, 0), orchard(300, 1)
    assert TunedRegressor(**SMALL).fit(frame, price).score(new_frame, new_price) > 0.98


def test_probabilities_come_near_the_true_ones():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 2))
    truth = 1 / (1 + np.exp(-3 * x[:, 0] * x[:, 1]))
    y = np.where(random.random(3000) < truth, "yes", "no")
    model = TunedClassifier(**SMALL).fit(x[:1000], y[:1000])
    assert log_loss(y[1000:], model.predict_proba(x[1000:])) < log_loss(y[1000:], truth[1000:]) + 0.03


def test_does_not_learn_noise():
    random = np.random.default_rng(0)
    model = TunedClassifier(**SMALL).fit(random.normal(size=(200, 30)), random.integers(0, 2, 200))
    assert np.abs(model.predict_proba(random.normal(size=(200, 30))) - 0.5).mean() < 0.1


def test_lists_and_object_arrays_give_what_the_frame_gives():
    frame, price = orchard(60, 0)
    frame = frame[["size", "fruit"]]
    expected = TunedRegressor(**SMALL).fit(frame, price).predict(frame)
    for cells in (frame.to_numpy(), frame.to_numpy().tolist(), frame.astype(str)):
        np.testing.assert_allclose(
            TunedRegressor(**SMALL).fit(cells, price).predict(cells), expected, rtol=1e-5
        )


def test_leaves_the_callers_generator_and_frame_alone_even_without_gradients():
    frame, price = orchard(60, 0)
    before, generator = frame.copy(), torch.get_rng_state()
    with torch.no_grad():
        TunedRegressor(**SMALL).fit(frame, price)
    pd.testing.assert_frame_equal(frame, before)
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize(
    ("column", "options", "cause"),
    [
        (["1", "2", "oops", "4"], {}, r"'a', data row 3: 'oops'.*astype"),
        ([1, 2, np.inf, 4], {}, "data row 3.*infinite"),
        (["w", "x", "y", "z"], {}, "nothing to learn"),
        ([1, 2, 3, 4], {"folds": 1}, "folds is 1"),
    ],
)
def test_refuses_what_it_cannot_fit(column, options, cause):
    with pytest.raises(DengeError, match=cause):
        TunedClassifier(**options).fit(pd.DataFrame({"a": column}), [0, 1, 0, 1])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_is_used_and_learns_as_the_cpu_does():
    (frame, price), (new_frame, new_price) = orchard(600, 0), orchard(300, 1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert TunedRegressor(**SMALL).fit(frame, price).score(new_frame, new_price) > 0.98
    assert torch.cuda.max_memory_allocated() > before
    assert TunedClassifier(**SMALL).fit(frame, price > 5400).score(new_frame, new_price > 5400) > 0.9
