import io

import numpy as np
import pandas as pd
import pytest
from tabular.homes import QUICK, denge, homes

from denge import DengeError


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    homes(300).replace({"hayır": "=1+1"}).to_csv(folder / "homes.csv", index=False)
    for target, other in (("price", "sold"), ("sold", "price")):
        out = folder / f"{target}.safetensors"
        denge("train", folder / "homes.csv", "--target", target, "--drop", other, "--out", out, *QUICK)
    return folder


@pytest.fixture
def predict(models, tmp_path):
    def predict(target, table, *options, **how):
        table.to_csv(tmp_path / "new.csv", index=False, **how)
        result = denge("predict", models / f"{target}.safetensors", tmp_path / "new.csv", *options)
        return result.stdout and pd.read_csv(io.StringIO(result.stdout)), result.stderr

    return predict


def test_predicts_each_row_in_order_beside_its_identifier(predict):
    new = homes(50, seed=1)
    predicted, notes = predict("price", new.drop(columns="price"))
    assert (list(predicted), notes) == (["id", "prediction"], "")
    assert predicted["id"].equals(new["id"])
    assert np.sqrt(((predicted["prediction"] - new["price"]) ** 2).mean()) < 40


def test_classes_come_with_probabilities_and_text_stays_text(predict):
    new = homes(3).assign(id=["@SUM(A1)", "-3", "-A1"], area=[50, 190, 60])
    predicted, _ = predict("sold", new)
    assert predicted["id"].tolist() == ["'@SUM(A1)", "-3", "'-A1"]
    assert predicted["prediction"].tolist() == ["'=1+1", "evet", "'=1+1"]
    assert predicted["probability_evet"].round().tolist() == [0, 1, 0]
    np.testing.assert_allclose(predicted["probability_evet"] + predicted["probability_=1+1"], 1, atol=1e-5)


def test_columns_match_by_name_or_without_a_header_by_place(predict):
    new = homes(20, seed=1)
    expected, _ = predict("price", new)
    shuffled = new[new.columns[::-1]].rename(columns=lambda name: f" {name.upper()}").assign(extra="x")
    assert predict("price", shuffled, sep=";", decimal=",")[0].equals(expected)
    assert predict("price", new.drop(columns="price"), "--no-header", header=False)[0].equals(expected)
    assert predict("price", new[:1])[0].equals(expected[:1])


def test_unseen_missing_and_wild_values_work_and_are_pointed_out(predict):
    new = homes(3).assign(district=["Van", "KADIKÖY", "Kadıköy"], area=[None, 100, 90_000])
    predicted, notes = predict("price", new)
    assert predicted["prediction"].notna().all()
    for note in ("absent in training in 1 row ('Van')", "no value in 1 row", "far from those in training"):
        assert note in notes


@pytest.mark.parametrize("name", ["area", "district", "listed"])
def test_a_column_may_be_left_empty(predict, name):
    predicted, notes = predict("price", homes(3).assign(**{name: None}))
    assert predicted["prediction"].between(800, 2000).all()
    assert f"{name!r}: no value in 3 rows" in notes


def test_a_missing_column_is_named(predict):
    with pytest.raises(DengeError, match=r"needs: 'district'\. Did you mean 'distrct'"):
        predict("price", homes(3).rename(columns={"district": "distrct"}))


def test_writes_a_file_but_never_over_its_input(predict, tmp_path):
    predict("price", homes(3), "--out", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").equals(predict("price", homes(3))[0])
    with pytest.raises(DengeError, match="overwrite"):
        predict("price", homes(3), "--out", tmp_path / "new.csv")
