import pytest
import torch

from cloud_trainer.encoder import stage
from cloud_trainer.encoder.muon import Muon
from cloud_trainer.encoder.stage import RunContext, Stage, run_stage


def train(directory, steps, interrupt_at=None):
    """Return the weights, and the steps that this call ran."""
    completed_steps = []

    def report_progress(_task, completed, _total):
        completed_steps.append(completed)
        if completed == interrupt_at:
            raise KeyboardInterrupt

    context = RunContext(directory, 0, report_progress).derive()
    context.seed_step("Small")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    learning_rates = {
        Muon(model[0].parameters(), lr=0, weight_decay=0.1): 0.01,
        torch.optim.AdamW(model[2].parameters()): 0.01,
    }
    run_stage(Stage("Small", steps), model, learning_rates, lambda _: model(torch.randn(4, 8)).square().mean(), context)
    return model.state_dict(), completed_steps


@pytest.mark.parametrize(
    ("first_steps", "interrupt_at", "expected_first_step"),
    [(40, 25, 26), (20, 5, 6), (20, 15, 1)],
    ids=["same schedule", "extended before the decay", "extended during the decay"],
)
def test_a_resumed_stage_equals_an_uninterrupted_one(
    first_steps, interrupt_at, expected_first_step, tmp_path, monkeypatch
):
    monkeypatch.setattr(stage, "CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed", first_steps, interrupt_at)
    weights, completed_steps = train(tmp_path / "resumed", 40)
    assert completed_steps[0] == expected_first_step
    torch.testing.assert_close(weights, train(tmp_path / "whole", 40)[0], atol=0, rtol=0)


def test_no_product_is_in_bfloat16_on_a_cpu_where_that_is_slow(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
        train(tmp_path, 1)
    products = [event for event in profile.events() if event.name in ("aten::bmm", "aten::baddbmm")]
    assert {event.input_dtypes[0] for event in products} == {"float"}
