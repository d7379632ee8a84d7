"""What a run reports: dev loss at update 0, its progress file, and its metrics."""

import os
import signal
import time

import pytest
from accelerate import PartialState
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import llmmt
from llmmt.train import log
from llmmt.train.status import TrainingStatus
from tests.train.reference import load, padded_loss, row_examples


def stop_and_resume(job, at_update):
    at_update(5, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(llmmt.LlmmtError, match="saved at update 5"):
        llmmt.pretrain(**job)
    return llmmt.pretrain(**job).results


def scalars(job, tag):
    events = EventAccumulator(str(job["out"] / "logs")).Reload().Scalars(tag)
    return [(event.step, event.value) for event in events]


def test_dev_loss_at_update_0_is_the_untrained_models(job, at_update):
    results = stop_and_resume(job | {"dev": job["data"]}, at_update)
    expected = padded_loss(load(job["model"]).eval(), row_examples(job["data"])).item()
    assert results["dev_loss_before"] == pytest.approx(expected, rel=1e-5)
    assert scalars(job, "dev/dev_loss")[0] == (0, pytest.approx(expected, rel=1e-5))
    assert [step for step, _ in scalars(job, "train/loss")] == list(range(1, 9))


def test_the_untrained_model_is_never_the_one_kept(tiny_neox, corpus_file, tmp_path):
    settings = {"langs": "en-ja", "method": "full", "max_steps": 1, "learning_rate": 3}
    results = llmmt.sft(corpus_file, model=tiny_neox, out=tmp_path / "out", **settings).results
    assert results["dev_loss"] > results["dev_loss_before"]
    assert results["kept_update"] == 1


def test_the_progress_file_follows_the_run(job, at_update, monkeypatch, tmp_path):
    seen, started = [], time.time()
    monkeypatch.setattr(log, "_STATUS_SECONDS", 0)
    at_update(6, lambda _: seen.append(TrainingStatus.read(tmp_path / "out.partial")))
    llmmt.pretrain(**job)
    (status,) = seen
    assert (status.step, status.total, status.saved_step) == (5, 8, 4)
    assert status.loss == pytest.approx(sum(x for _, x in scalars(job, "train/loss")[:5]) / 5)
    assert min(status.tokens_per_second, status.seconds_left, status.written - started) > 0
    assert TrainingStatus.read(tmp_path / "out.partial") is None


def test_mlflow_gets_one_run_across_a_resume(job, at_update, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    mlflow = pytest.importorskip("mlflow")
    stop_and_resume(job | {"trackers": "mlflow"}, at_update)
    assert not PartialState._shared_state  # or the caller's own Accelerator would take the CPU
    mlflow.flush_async_logging()
    (run,) = mlflow.search_runs(experiment_names=["llmmt"], output_format="list")
    assert run.data.params["learning_rate"] == "0.01"
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "train/loss")
    found = sorted((metric.step, metric.value) for metric in history)
    assert found == [(step, pytest.approx(x)) for step, x in scalars(job, "train/loss")]


def test_wandb_gets_each_update(job, at_update, monkeypatch, tmp_path):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    wandb, seen = pytest.importorskip("wandb"), {}
    at_update(6, lambda _: seen.update(wandb.run.summary, rate=wandb.run.config["learning_rate"]))
    llmmt.pretrain(**job | {"trackers": "wandb"})
    wandb.teardown()
    assert (seen["update"], seen["rate"]) == (5, 0.01)
    assert seen["train/loss"] == pytest.approx(scalars(job, "train/loss")[4][1])
    assert list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
