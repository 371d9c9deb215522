"""PyTorch needs a GPU, so a stand-in plays back what its profiler once recorded."""

import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace as Bag

import pytest

import unstall


def played_back(trace):
    return Bag(step_num=12, export_chrome_trace=lambda path: shutil.copy(trace, path))


def test_profile_asks_for_what_the_rules_need(recording, monkeypatch, tmp_path):
    asked = {}

    def profile(**options):
        asked.update(options)
        return nullcontext(played_back(recording("torch/tokenizer_in_loop.pt.trace.json")))

    cuda = Bag(is_available=lambda: True, synchronize=lambda: None)
    monkeypatch.setitem(sys.modules, "torch", Bag(cuda=cuda, profiler=Bag(profile=profile, _ExperimentalConfig=dict)))
    with unstall.profile(tmp_path / "kept.json") as run, pytest.raises(unstall.Error, match="block ends"):
        print(run.report)
    assert asked == {"with_stack": True, "experimental_config": {"enable_cuda_sync_events": True}}
    assert run.report.findings[0].rule == "input-stall"
    assert "with_stack can make Python" in run.report.findings[0].assumes[-1]
    assert unstall.analyze(tmp_path / "kept.json").json == run.report.json


def test_the_handlers_reports_of_a_job_can_be_merged(recording, command, monkeypatch, tmp_path):
    for rank, trace in enumerate(sorted(recording("jobs/any").with_name("groups.torch").iterdir())):
        distributed = Bag(is_available=lambda: True, is_initialized=lambda: True, get_rank=lambda rank=rank: rank)
        monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
        unstall.handler(str(tmp_path))(played_back(trace))
    assert "Look at rank 3" in command("merge", tmp_path / "step12").stdout


def test_a_handler_that_fails_only_warns(tmp_path):
    with pytest.warns(UserWarning, match="this is text"):
        unstall.handler(tmp_path)(played_back(__file__))


def test_a_profiler_that_cannot_export_does_not_end_the_training(tmp_path):
    def export(path):
        raise RuntimeError("the disk is full")

    with pytest.warns(UserWarning, match="the disk is full"):
        unstall.handler(tmp_path)(Bag(step_num=12, export_chrome_trace=export))
