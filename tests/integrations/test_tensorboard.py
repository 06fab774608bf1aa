import pytest
from monitor.loops import network, sgd, steps, validate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import denge
from denge.integrations.tensorboard import TensorBoardOutput


def read(folder):
    return EventAccumulator(str(folder)).Reload()


@pytest.mark.parametrize("target", [str, SummaryWriter])
def test_tensorboard_reads_back_each_point_once_and_as_the_run_goes(tmp_path, target):
    model = network()
    with denge.watch(model, optimizer := sgd(model), on_report=TensorBoardOutput(target(tmp_path))) as run:
        for epoch in range(3):
            steps(model, optimizer, run, 10)
            validate(model, run)
            assert len(read(tmp_path).Scalars("denge/val_loss")) == epoch + 1
    events, history = read(tmp_path), run.report().history
    for name, curve in history.curves.items():
        scalars = events.Scalars(f"denge/{name}")
        assert tuple(each.step for each in scalars) == curve.steps
        assert [each.value for each in scalars] == pytest.approx(curve.values)
    for measure in ("signal", "gradient", "update"):
        by_step = {each.step: getattr(each, measure) for each in history.snapshots}
        written = {each.step: each.value for each in events.Scalars(f"denge-{measure}/4")}
        assert written == pytest.approx({step: sizes["4"] for step, sizes in by_step.items() if sizes})
    (finding,) = events.Tensors("denge/training-in-eval-mode/text_summary")
    lines = finding.tensor_proto.string_val[0].decode().splitlines()
    assert (
        finding.step == 12 and "from step 11" in lines[0] and all(line.startswith("    ") for line in lines)
    )
