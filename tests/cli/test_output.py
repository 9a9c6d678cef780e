"""Where results and progress go, and in what form."""

import json
import logging

import numpy as np
import pyarrow.parquet as pq

from roadlake_cli import terminal
from tests.support.projects import import_file, refresh, roadlake


def test_the_ending_of_the_output_chooses_the_format(new_project, town):
    (project := new_project()).maps.add(town)
    folder, fleet = (
        project.folder,
        ["--vehicles", 2, "--duration", "5 min", "--start", "2025-06-03"],
    )

    roadlake(folder, "simulate", *fleet, "-o", "fixes.parquet", "--truth", "truth.jsonl")
    rows = import_file(project, folder / "fixes.parquet").rows
    refresh(project)
    roadlake(folder, "query", "gps", "-o", "all.PARQUET")
    roadlake(folder, "speeds", "-o", "speeds.geojson")
    refusal = roadlake(folder, "query", "gps", "-o", "all.csv.gz", succeeds=False)

    assert len(pq.read_table(folder / "all.PARQUET")) == rows > 0
    assert json.loads((folder / "truth.jsonl").read_text().splitlines()[0])["vehicle_id"]
    assert json.loads((folder / "speeds.geojson").read_text())["features"]
    assert "cannot write .gz" in refusal.stderr


def test_an_output_that_is_a_link_stays_one(tmp_path):
    (link := tmp_path / "latest.csv").symlink_to(target := tmp_path / "june.csv")

    with terminal.output_to(link) as out:
        out.write(b"new")

    assert link.is_symlink()
    assert target.read_bytes() == b"new"


def test_progress_shows_counts_with_separators(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_PROGRESS_EVERY_S", 0)
    line = {"msg": "%s: %d of %d, %d%%, %.1f MB", "args": ("2024", np.int64(1200), 34000, 3, 1.25)}

    terminal._Progress().emit(logging.makeLogRecord(line | {"levelno": logging.INFO}))

    assert capsys.readouterr().err == "2024: 1,200 of 34,000, 3%, 1.2 MB\n"
