import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_ddp_and_fsdp2_on_two_processes(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, "-m", "monitor.distributed_run", tmp_path],
        cwd=Path(__file__).parents[1],
        check=True,
        timeout=400,
    )
    ranks = [json.loads((tmp_path / f"seen-{rank}.json").read_text()) for rank in (0, 1)]

    for seen in ranks:
        stops = {name: (each["epochs"], each["restored"]) for name, each in seen.items()}
        assert stops == {"ddp": (5, 2), "fsdp": (6, 3), "one rank validates": (5, 2)}
        for kind in ("ddp", "fsdp"):
            report = seen[kind]["report"]
            assert seen[kind]["same"]
            assert [(f["rule"], f["where"], f["step"]) for f in report["findings"]] == [
                ("training-in-eval-mode", "1.1", 8)
            ]
            assert [layer["path"] for layer in report["layers"]] == ["0", "1.0", "1.4"]

    # The two train alike, so a rank's shard should tell about what the whole does.
    for whole, shard in zip(*(ranks[0][kind]["report"]["layers"] for kind in ("ddp", "fsdp")), strict=True):
        assert shard["signal"] == pytest.approx(whole["signal"], rel=0.05)
        assert shard["update"] == pytest.approx(whole["update"], rel=0.6)
        assert shard["gradient"] == pytest.approx(whole["gradient"], rel=0.6)

    assert sorted(path.name for path in tmp_path.glob("*-report-*")) == [
        "ddp-report-0.json",
        "fsdp-report-0.json",
    ]
    assert "training-in-eval-mode" in (tmp_path / "log-0.txt").read_text()
    assert not (tmp_path / "log-1.txt").read_text()
