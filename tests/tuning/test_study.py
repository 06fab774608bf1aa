import os
import shutil
import sqlite3
import subprocess
import sys
import uuid
from pathlib import Path

import optuna
import pytest
import torch
from tuning import worker

from denge import DengeError

STEPS_PER_TRIAL = 6  # three epochs, each of one training and one validation batch


def start(*arguments):
    command = [sys.executable, worker.__file__, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_a_resumed_search_equals_an_unbroken_one(tmp_path):
    worker.search(tmp_path / "study.db", 4)
    resumed, unbroken = worker.search(tmp_path / "study.db", 9), worker.search(None, 9)
    assert resumed.trials == unbroken.trials
    reopened = worker.search(tmp_path / "study.db", 9)
    assert reopened.best == unbroken.best
    torch.testing.assert_close(reopened.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)


def test_resumes_after_a_kill_without_repeating_finished_trials(tmp_path):
    with start(tmp_path / "study.db", 5, "--die-after", 3 * STEPS_PER_TRIAL + 3) as killed:
        assert killed.wait(120) == 9
    assert [trial.number for trial in worker.search(tmp_path / "study.db", 5).trials] == [0, 1, 2, 4, 5]


def test_an_interrupted_baseline_is_made_up_for(tmp_path):
    steps = iter(range(3))

    def interrupt():
        if next(steps, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        worker.search(tmp_path / "study.db", 3, on_step=interrupt)
    trials = worker.search(tmp_path / "study.db", 3).trials
    assert [trial.weight_decay > 0 for trial in trials] == [False, True, True]


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'study.db'}"
        return
    if "DENGE_TEST_POSTGRES" not in os.environ:
        pytest.skip("set DENGE_TEST_POSTGRES to the URL of a server where a database may be created")
    import sqlalchemy

    server = sqlalchemy.create_engine(os.environ["DENGE_TEST_POSTGRES"], isolation_level="AUTOCOMMIT")
    name = f"denge_{uuid.uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield server.url.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def test_two_workers_share_one_study(storage, tmp_path):
    workers = [start(storage, 12, "--meet", tmp_path) for _ in range(2)]
    try:
        outputs = [process.communicate(timeout=180)[0] for process in workers]
    finally:
        for process in workers:
            process.kill()
    assert [process.returncode for process in workers] == [0, 0]
    assert all(2 <= output.count("step") // STEPS_PER_TRIAL <= 11 for output in outputs)
    tuned = worker.search(storage, 12)
    assert 12 <= len(tuned.trials) <= 13
    assert len({(trial.learning_rate, trial.weight_decay) for trial in tuned.trials}) == len(tuned.trials)
    assert min(float(output.split()[-1]) for output in outputs) == tuned.best.val_loss


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"width": 9}, "model"), ({"epochs": 4}, "epochs"), ({"scale": 2}, "validation data")],
)
def test_another_search_needs_another_name(tmp_path, change, cause):
    worker.search(tmp_path / "study.db", 2)
    with pytest.raises(DengeError, match=f"differs in its {cause}.*study="):
        worker.search(tmp_path / "study.db", 2, **change)
    assert len(worker.search(tmp_path / "study.db", 1, study="second", **change).trials) == 1


def test_a_study_of_version_1_keeps_opening(tmp_path):
    database = sqlite3.connect(tmp_path / "study.db")
    database.executescript(Path(__file__).with_name("study-v1.sql").read_text())
    database.close()
    trials = worker.search(tmp_path / "study.db", 4).trials
    assert [trial.number for trial in trials] == [0, 1, 2, 3]
    assert (trials[1].dropout, trials[1].val_loss) == ({"2": 0.5}, pytest.approx(2.860893))


def test_a_newer_study_asks_for_an_upgrade(tmp_path):
    url = f"sqlite:///{tmp_path / 'study.db'}"
    optuna.create_study(storage=url, study_name="denge").set_user_attr("denge", {"version": 2})
    with pytest.raises(DengeError, match="newer denge"):
        worker.search(url, 1)


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    notes = Path(shutil.copy(__file__, tmp_path))
    with pytest.raises(DengeError, match="not a database"):
        worker.search(notes, 1)
    assert notes.read_bytes() == Path(__file__).read_bytes()
