import numpy as np
import pandas as pd
import pytest

from denge import DengeError
from denge.tabular.examples import Choices, examples_from
from denge.tabular.layout import Sheet, named

ROWS = 40
SIZES = [f"{0.37 * row:.2f}" for row in range(ROWS)]


def examples(columns, target="y", **choices):
    cells = pd.DataFrame({"size": SIZES, "y": ["a", "b"] * (ROWS // 2)} | columns).astype(str)
    return examples_from(Sheet(named(cells, cells.columns), (), "."), Choices(target, **choices), None)


def test_identifiers_are_left_out_but_quantities_that_all_differ_are_not():
    scattered = np.random.default_rng(0).choice(10**6, ROWS, replace=False)
    columns = {
        "counter": np.random.default_rng(0).permutation(ROWS) + 500,
        "CustomerID": scattered,
        "Müşteri No": scattered,
        "name": [f"n{row}" for row in range(ROWS)],
        "paid": scattered,
        "store_id": [1, 2] * (ROWS // 2),
    }
    assert set(examples(columns).identifiers) == {"counter", "CustomerID", "Müşteri No", "name"}
    chosen = examples(columns, keep=["COUNTER"], drop=["paid"], categorical=["store id"]).table
    assert list(chosen) == ["counter", "size", "store_id"]
    assert chosen["store_id"].iloc[0] == "1"


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        (["10", "2", "2.0", "1"], None, ["1", "2", "10"]),
        (["1", "2"], "regression", []),
        (range(20), None, []),
        (["0.5", "1.5", "2.5", "3.5"], None, []),
        (["0.5", "1.5", "2.5", "3.5"], "classification", ["0.5", "1.5", "2.5", "3.5"]),
        (["EVET"] + ["evet", "hayır"] * 19 + ["HAYIR"], None, ["evet", "hayır"]),
    ],
)
def test_the_task(values, task, classes):
    assert list(examples({"y": list(values) * (ROWS // len(values))}, task=task).target.classes) == classes


def test_rows_without_a_target_are_counted():
    made = examples({"y": ["a", "b", "?", ""] * 10})
    assert made.table["size"].tolist()[:3] == [0, 0.37, 1.48]
    assert made.notes == ["Left out 20 rows with no value for 'y', from data row 3."]


@pytest.mark.parametrize(
    ("columns", "choices", "cause"),
    [
        ({}, {"target": "sise"}, "Did you mean 'size'"),
        ({"y": ["a"] * ROWS}, {}, "only one class"),
        ({"y": ["a", "b"] * 9 + [""] * 22}, {}, "Too few rows: 18"),
        ({"y": [f"n{row}" for row in range(ROWS)]}, {}, "40 classes in 40 rows"),
        ({"y": [*range(39), sum(range(39))]}, {}, "row of totals"),
        ({}, {"task": "regression"}, "'a'.*is not a number"),
        ({}, {"drop": ["size"]}, "nothing to learn"),
        ({"x": [*SIZES[1:], "oops"]}, {}, "data row 40: 'oops'.*--categorical 'x'"),
    ],
)
def test_refusals(columns, choices, cause):
    with pytest.raises(DengeError, match=cause):
        examples(columns, **choices)
