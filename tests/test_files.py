import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from bench.api.output_paths import validate_output_file
from bench.errors import BadInputError
from bench.files import expand_user_path, get_storage_directory, write_atomically
from bench.litert.labels import read_labels
from bench.suite.load import load_suite
from tests.audio_factories import write_tone_dataset


@pytest.mark.parametrize("target_exists", [True, False])
def test_write_atomically_follows_symlink(tmp_path, target_exists):
    link, target = tmp_path / "link.xml", tmp_path / "artifacts/report.xml"
    if target_exists:
        write_atomically(target, "old")
    link.symlink_to("artifacts/report.xml")
    write_atomically(link, "new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert list(target.parent.iterdir()) == [target]


def test_write_atomically_keeps_permissions(tmp_path):
    path = tmp_path / "private.csv"
    path.touch(mode=0o600)
    write_atomically(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["fifo", "link"])
def test_write_atomically_writes_into_fifo(tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("fifo")
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(tmp_path / name, "verdict")
        assert reader.read() == b"verdict"
    assert (tmp_path / name).is_fifo()


def test_write_atomically_appends_to_redirected_standard_output(tmp_path):
    log_path = tmp_path / "log.txt"
    script = (
        "import sys, pathlib, bench.files; print('before'); "
        "bench.files.write_atomically(pathlib.Path(sys.argv[1]), 'report '); print('after')"
    )
    with log_path.open("w") as log_file:
        subprocess.run([sys.executable, "-c", script, log_path], stdout=log_file, check=True)
    assert log_path.read_text().split() == ["before", "report", "after"]


def test_tilde_expands_to_home_or_is_literal(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BENCH_DATA", "~sounds/a")
    assert expand_user_path("~/a") == tmp_path / "a"
    assert get_storage_directory("data") == Path("~sounds/a").absolute()


def test_init_expands_tilde_and_writes_through_symlink(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    sounds_directory = write_tone_dataset(tmp_path / "home/sounds", clips_per_class=1)
    (tmp_path / "home/mine.yaml").symlink_to("configs/nested/suite.yaml")
    assert cli("init", sounds_directory, "--out=~/mine.yaml").exit_code == 0
    assert (tmp_path / "home/mine.yaml").is_symlink()
    suite_file = load_suite("~/mine.yaml")
    assert suite_file.resolve_path(suite_file.suite.matrix.dataset[0].path) == sounds_directory


def test_empty_label_file_is_rejected(tmp_path):
    (tmp_path / "labels.txt").write_text("\n")
    with pytest.raises(BadInputError, match=r"labels\.txt: the file has no labels"):
        read_labels(tmp_path / "labels.txt")


def test_gate_writes_through_symlink_and_fifo(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    os.mkfifo(tmp_path / "gate.xml")
    (tmp_path / "gate.md").symlink_to("summary.md")
    results_directory = Path(__file__).parents[1] / ".ci/baselines/synthetic"
    with open(os.open(tmp_path / "gate.xml", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        result = cli("gate", results_directory, "--junit", "gate.xml", "--markdown=~/gate.md")
        assert result.exit_code == 0
        assert b"<testsuite" in reader.read()
    assert "accuracy" in (tmp_path / "summary.md").read_text()


def test_only_regular_output_file_requires_force(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    validate_output_file(tmp_path / "fifo", force=False)
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file")
    with pytest.raises(BadInputError, match="Use --force"):
        validate_output_file(tmp_path / "link", force=False)
