"""Checks the README and docs/ against the code and the published results."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import jsonschema
import numpy as np
import pytest
import yaml

import bench
from bench.cli import main
from bench.results.results import read_results
from bench.suite.load import list_bundled_suites
from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_TEXTS = {
    path: path.read_text()
    for path in [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]
}
DOCUMENTATION_TEXT = "\n".join(PAGE_TEXTS[path] for path in sorted(PAGE_TEXTS))


def extract_code_blocks(language, text=DOCUMENTATION_TEXT):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def extract_commands(text=DOCUMENTATION_TEXT):
    lines = (line for block in extract_code_blocks("sh", text) for line in block.splitlines())
    command_lines = (line.partition(" > ")[0] for line in lines if line.startswith("bench "))
    return [shlex.split(line, comments=True)[1:] for line in command_lines]


@pytest.mark.parametrize("arguments", extract_commands(), ids=" ".join)
def test_documented_command_parses_and_its_suite_expands(cli, tmp_path, arguments):
    command = main.commands[arguments[0]]
    command.make_parser(click.Context(command)).parse_args(arguments[1:])
    if arguments[0] == "run" and arguments[1] != "mine.yaml":
        for directory in ("suites", "examples"):
            (tmp_path / directory).symlink_to(REPOSITORY_ROOT / directory)
        assert "cells, each with" in cli(*arguments, "--dry-run").stdout


@pytest.mark.slow
def test_documented_workflow_from_custom_dataset_to_gate_succeeds(cli, tmp_path, require_weights):
    require_weights("mn04_as_mAP_432.pt")
    write_tone_dataset(tmp_path / "my-sounds")
    waveform = np.concatenate(
        [generate_waveform(seed, 5, frequency_hz=400 + 600 * (seed % 2)) for seed in range(6)]
    )
    for name in ("night.wav", "night1.wav", "more-nights/night2.wav"):
        write_audio_file(tmp_path / name, waveform)
    pages = "README.md", "docs/gating.md", "docs/studies.md"
    for arguments in (
        arguments
        for page in pages
        for arguments in extract_commands(PAGE_TEXTS[REPOSITORY_ROOT / page])
    ):
        if arguments[0] == "gate":
            shutil.copytree("reports/mine", "baseline")
        if "suites/esc50.yaml" not in arguments:
            result = cli(*arguments)
            assert result.exit_code == 0, (arguments, result.stderr)
    assert all(Path(name).exists() for name in ("night.png", "reports/discover/discover.html"))


def test_thesis_tables_match_published_results(require_dataset):
    require_dataset("esc50")
    tables = list(
        runpy.run_path(str(REPOSITORY_ROOT / "examples/thesis_tables.py"))["render_tables"]()
    )
    assert len(tables) == 5
    for table in tables:
        assert table in PAGE_TEXTS[REPOSITORY_ROOT / "docs/thesis.md"]


def test_documented_accuracies_match_published_results():
    def parse_table_rows(page, heading):
        section = (
            PAGE_TEXTS[REPOSITORY_ROOT / page].partition(f"## {heading}\n")[2].partition("\n## ")[0]
        )
        table_rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| `")]
        assert table_rows
        return table_rows

    def get_published_accuracy(dataset, name, seconds, precision):
        model, _, variant = name.strip("| `").partition("`, ")
        variant = {"from scratch": "random"}.get(variant, variant)
        row = next(
            row
            for results in (published_results[dataset], published_results["edge"])
            for row in results.rows
            if results.provenance.data[row.data].name == dataset
            and (row.model, row.audio_length, row.precision) == (model, seconds, precision)
            and variant in (row.init, row.encoder or "frozen")
        )
        return f"{row.accuracy:.1%}"

    names = "esc50", "nbac", "edge"
    published_results = {
        name: read_results(REPOSITORY_ROOT / "reports/published" / name) for name in names
    }
    for name, int8_accuracy, *_ in parse_table_rows("README.md", "Headline results"):
        assert int8_accuracy == get_published_accuracy("esc50", name, 5, "int8")
    for name, window, float32_accuracy, _, int8_accuracy, _ in parse_table_rows(
        "docs/results.md", "ESC-50"
    ):
        assert f"{float32_accuracy}%" == get_published_accuracy(
            "esc50", name, int(window[0]), "float32"
        )
        assert f"{int8_accuracy}%" == get_published_accuracy("esc50", name, int(window[0]), "int8")
    for name, float32_accuracy, *_ in parse_table_rows("docs/results.md", "NBAC"):
        assert f"{float32_accuracy}%" == get_published_accuracy("nbac", name, 5, "float32")


def test_published_schema_matches_generated_schema():
    assert json.loads((REPOSITORY_ROOT / "docs/suite.schema.json").read_text()) == bench.schema(), (
        "bench schema > docs/suite.schema.json"
    )


def test_schema_accepts_documented_suites_and_rejects_invalid_ones():
    validator = jsonschema.Draft202012Validator(bench.schema())
    documented_suites = [
        block for block in extract_code_blocks("yaml") if "pip install" not in block
    ]
    for text in (
        *documented_suites,
        *(path.read_text() for path in list_bundled_suites().values()),
    ):
        validator.validate(yaml.safe_load(text))
    for invalid_suite in ("modle: dw", "recipe: fastest", "matrix: {audio_length: [5, 600]}"):
        assert not validator.is_valid(yaml.safe_load(invalid_suite))


def iter_keys_and_enum_values(node):
    if isinstance(node, dict):
        yield from (*node.get("properties", ()), *node.get("enum", ()))
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from iter_keys_and_enum_values(child)


def test_every_key_enum_value_command_and_option_is_documented():
    code = " ".join(re.findall(r"`+([^`]+)`+", DOCUMENTATION_TEXT))
    options = {
        option
        for command in main.commands.values()
        for parameter in command.params
        for option in parameter.opts
        if option[0] == "-"
    }
    names = {*iter_keys_and_enum_values(bench.schema()), *main.commands, *options}
    assert not names - set(re.findall(r"[\w-]+", code))


@pytest.mark.parametrize("page", PAGE_TEXTS, ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGE_TEXTS[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
