import html
import json
import os
import signal
import threading
import time

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import unstall


def test_a_report_is_the_command_lines(recording, command, tmp_path):
    trace = recording("free_in_loop")
    report = unstall.analyze(trace)
    assert report.json == json.loads(command("analyze", trace, "--format", "json").stdout)
    assert str(report) == command("analyze", trace, "--out", tmp_path / "cli").stdout.rstrip()
    assert (report.status, report.findings[0].rule) == ("slow", "allocator-sync")
    assert "cudaMallocAsync" in report.findings[0].fix
    report.save(tmp_path / "api")
    page = (tmp_path / "cli/report.html").read_text()
    assert (tmp_path / "api/report.html").read_text() == page
    assert html.unescape(report._repr_html_().split('srcdoc="')[1].split('"')[0]) == page


def test_keywords_choose_the_window_and_the_rules(recording):
    trace = recording("free_in_loop")
    assert unstall.analyze(trace, steps="10..20").json["steps"]["count"] == 10
    assert unstall.analyze(trace, steps=0).json["steps"]["first"] == 0
    assert unstall.analyze(trace, start="600ms", end="650ms").json["window"]["to_ns"] == 650_000_000
    assert all(found.rule != "allocator-sync" for found in unstall.analyze(trace, ignore="allocator-sync").findings)


def test_polars_and_pandas_take_the_tables(recording):
    report = unstall.analyze(recording("torch/train.pt.trace.json"))
    work = pl.DataFrame(report.tables["work"])
    assert work.filter(pl.col("kind") == "kernel").height == report.json["totals"]["kernels"]
    assert pd.DataFrame.from_arrow(report.tables["work"])["duration_ns"].sum() == work["duration_ns"].sum()
    for table in report.tables.values():
        assert (pa.table(table).num_rows, pa.table(table).column_names) == (len(table), table.columns)
    assert pl.DataFrame(report.query("SELECT name FROM work WHERE id < 0")).shape == (0, 1)


def test_diff_takes_traces_and_reports(recording):
    before, after = recording("free_in_loop"), recording("free_in_loop.fixed")
    diff = unstall.diff(before, after)
    assert diff.gain_ns > 75_000_000 and "faster" in str(diff) and "faster" in diff._repr_html_()
    assert unstall.diff(unstall.analyze(before), after).json == diff.json


@pytest.mark.parametrize("keywords", [{}, {"nvtx": "nothing"}, {"start": "soon"}])
def test_bad_input_raises_the_command_lines_message(recording, command, keywords):
    trace = recording("free_in_loop") if keywords else __file__
    with pytest.raises(unstall.Error) as raised:
        unstall.analyze(trace, **keywords)
    flags = [f"--{name.replace('start', 'from')}={value}" for name, value in keywords.items()]
    assert command("analyze", trace, *flags).stderr.splitlines()[0] == f"error: {raised.value}"


def test_other_threads_run_and_ctrl_c_stops_the_work(command, tmp_path):
    trace = tmp_path / "large.sqlite"
    command("generate", "excess-sync", "--events", 3_000_000, "--out", trace)
    began = time.process_time()
    unstall.analyze(trace)
    whole = time.process_time() - began

    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer needs the GIL to send its signal.
    threading.Timer(whole / 50, os.kill, (os.getpid(), signal.SIGINT)).start()
    began = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        unstall.analyze(trace)
    time.sleep(whole)
    assert time.process_time() - began < whole / 2


def test_the_account_sums_to_the_window_and_a_hang_has_its_threads(recording):
    report = unstall.analyze(recording("free_in_loop"))
    window = report.json["window"]
    assert pl.DataFrame(report.account)["duration_ns"].sum() == window["to_ns"] - window["from_ns"]
    assert report.threads == []
    hang = unstall.analyze(recording("free_in_loop").parents[1] / "hangs/lock_order.unstall")
    assert any(thread.state == "lock" and thread.own for thread in hang.threads)
