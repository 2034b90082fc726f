"""`make gpu-check` keeps to its time, and leaves a report however it ends."""

import sys

import pytest

from tools import gpu_check


def test_the_report_tells_what_failed_what_was_cut_and_what_was_not_reached(monkeypatch, tmp_path):
    scripts = {
        "wrong": "print('a clue'); exit(1)",
        "long": "import time; time.sleep(99)",
        "last": "",
    }
    checks = [gpu_check.Check(name, "tests", ["-c", code]) for name, code in scripts.items()]
    monkeypatch.setattr(gpu_check, "checks_for", lambda arguments: checks)
    monkeypatch.setattr(gpu_check.signal, "signal", lambda *arguments: None)
    monkeypatch.setattr(gpu_check, "SECONDS_TO_STOP", 1)
    monkeypatch.setattr(sys, "argv", ["", "--device=cpu", "--minutes=0.05", f"--logs={tmp_path}"])
    with pytest.raises(SystemExit, match="failed: wrong$"):
        gpu_check.main()
    report = (tmp_path / "report.md").read_text()
    for line in ("wrong: FAILED", "a clue", "long: cut short", "last: not reached"):
        assert line in report
