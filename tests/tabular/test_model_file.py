import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from denge import DengeError
from denge.tabular.model_file import load_model, save_model

VERSION_1 = Path(__file__).with_name("model-v1.safetensors")
NEW_ROWS = pd.DataFrame(
    {
        "area": [50.0, 190.0, np.nan],
        "district": ["Kadıköy", "ÜSKÜDAR", "unseen"],
        "listed": pd.to_datetime(["2024-01-05", "2024-06-01", "2024-03-01"]),
    }
)


def test_a_model_of_version_1_keeps_opening_and_predicts_as_it_did():
    model = load_model(VERSION_1)
    assert (model.target, model.classes, model.identifiers) == ("sold", ["evet", "hayır"], ["id"])
    assert model.ensemble.predict(NEW_ROWS)[:, 0] == pytest.approx([0.168238, 0.88148, 0.648955], abs=1e-5)


def test_saving_loses_nothing(tmp_path):
    model = load_model(VERSION_1)
    save_model(model, tmp_path / "again.safetensors")
    again = load_model(tmp_path / "again.safetensors")
    np.testing.assert_array_equal(again.ensemble.predict(NEW_ROWS), model.ensemble.predict(NEW_ROWS))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "model.safetensors").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(DengeError, match="No space"):
        save_model(load_model(VERSION_1), tmp_path / "model.safetensors")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_any_cut_or_changed_byte_is_noticed(tmp_path):
    content, draw = VERSION_1.read_bytes(), random.Random(0)
    for place in [0, *draw.sample(range(1500), 60), *draw.sample(range(len(content)), 20)]:
        changed = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for damaged in (content[:place], changed):
            (tmp_path / "damaged").write_bytes(damaged)
            with pytest.raises(DengeError):
                load_model(tmp_path / "damaged")


@pytest.mark.parametrize(
    ("metadata", "cause"), [(None, "another kind of model"), ({"denge": json.dumps({"version": 2})}, "newer")]
)
def test_other_safetensors_files(tmp_path, metadata, cause):
    safetensors.numpy.save_file({"w": np.ones(1)}, tmp_path / "other", metadata)
    with pytest.raises(DengeError, match=cause):
        load_model(tmp_path / "other")
