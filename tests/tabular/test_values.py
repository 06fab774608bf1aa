import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denge import DengeError
from denge.tabular.values import Notation, convert, decimal_mark, guess_kind


def column(*cells):
    return pd.Series(cells, range(1, len(cells) + 1), name="a", dtype=object)


def read(*cells, likely=None):
    values = column(*cells)
    return convert(values, guess_kind(values), Notation(decimal_mark([values], likely))).tolist()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\u00a0", ",")]),
    st.sampled_from(["{}", " {} ", "₺{}", "{} €"]),
)
def test_amounts_are_read_back_however_they_are_written(cents, marks, form):
    spelling = str.maketrans(dict(zip(",.", marks, strict=True)))
    cells = [form.format(f"{cent / 100:,.2f}".translate(spelling)) for cent in cents]
    assert read(*cells) == pytest.approx([cent / 100 for cent in cents], rel=1e-12)


def test_marks_for_no_value_percentages_and_exponents():
    numbers = read("12%", "1e3", "−2.5", "NA", "?", "", "-", "#DIV/0!")
    assert numbers[:3] == [0.12, 1000, -2.5]
    assert all(map(math.isnan, numbers[3:]))
    assert read("none", "-", "NA", "some") == ["none", "-", None, "some"]


def test_one_cell_settles_the_decimal_mark_for_the_others():
    assert read("1.234", "1,5") == [1234, 1.5]
    assert read("1,234", "1.5") == [1234, 1.5]
    assert read("1.234", "7", likely=".") == [1.234, 7]


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01-31", "2024-02-01"),
        ("2024/01/31", "2024/02/01"),
        ("31/01/2024", "01/02/2024"),
        ("1/31/2024", "2/1/2024"),
        ("31.01.2024 00:00", "01.02.2024 00:00"),
        ("31 Jan 2024", "1 Feb 2024"),
        ("2024-01-31T03:00:00+03:00", "2024-02-01"),
    ],
)
def test_dates(cells):
    assert read(*cells) == [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["7", "1,234"], "data row 2: '1,234'.*--decimal"),
        (["7", "1.234"], "data row 2: '1.234'.*--decimal"),
        (["1.5", "2.5", "3,5"], "data row 3: '3,5' is not a number"),
        (["1", "2", "about 3"], "'about 3' is not a number"),
        ([f"{n} kg" for n in range(20)], "'0 kg' .and 19 more. is not a number"),
        (["<0.1"] * 80 + [f"0.{n}" for n in range(11, 31)], "'<0.1'"),
        (["low"] * 80 + [f"0.{n}" for n in range(11, 31)], "'low'"),
        ([f"({n}.50)" for n in range(20)], "is not a number"),
        (["31/01/24", "01/02/24"], "not a date such as"),
        (["11.01.24", "12.02.24"], "not a date such as"),
        (["31-Jan-24", "01-Feb-24"], "not a date such as"),
        (["$1", "€2"], "one currency"),
        (["01/02/2024", "03/04/2024"], "day or the month first"),
        (["31/01/2024", "01/31/2024", "30/01/2024"], "data row 2.*not written like the others"),
    ],
)
def test_numbers_and_dates_in_doubt_are_refused_and_never_become_categories(cells, cause):
    with pytest.raises(DengeError, match=cause):
        read(*cells)


def test_a_short_scale_with_a_word_is_categories():
    assert guess_kind(column(*["1", "2", "3", "4+"] * 5)) == "category"
