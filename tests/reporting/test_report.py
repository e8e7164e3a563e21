import csv
import re
from xml.etree import ElementTree

import pytest

import bench
from bench.results.results import read_results, write_results
from tests.factories import create_results

INJECTION_STRINGS = (
    "<script>alert(1)</script>",
    "=cmd|' /C calc'!A0",
    r"$\frac{$ 50%_&#",
    "001",
    "NA",
)


@pytest.fixture(scope="module")
def injection_report_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("injection")
    fields_by_row_id = {
        name: {"mmacs": 1 + index} for index, name in enumerate(INJECTION_STRINGS[:3])
    }
    write_results(
        create_results(fields_by_row_id, class_names=INJECTION_STRINGS, name="</title><img src=x>"),
        output_directory,
    )
    bench.report(output_directory, latex=True)
    return output_directory


def test_html_and_svg_escape_names(injection_report_directory):
    page = (injection_report_directory / "leaderboard.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert "<img src=x" not in page
    svg_texts = {
        text
        for svg_path in injection_report_directory.glob("charts/*")
        for text in ElementTree.parse(svg_path).getroot().itertext()
    }
    assert INJECTION_STRINGS[2] in svg_texts


def test_markdown_escapes_names(injection_report_directory):
    from markdown_it import MarkdownIt

    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render((injection_report_directory / "leaderboard.md").read_text())
    )
    assert "<script>" not in html
    assert "<img src=x" not in html
    for name in INJECTION_STRINGS[1:]:
        assert f"<td>{name.replace('&', '&amp;')}</td>" in html
    assert all(
        (injection_report_directory / image_path).exists()
        for image_path in re.findall(r'<img src="([^"]*)"', html)
    )


def test_csv_escapes_formulas_and_round_trips_names(injection_report_directory):
    for name in ("leaderboard.csv", "predictions.csv"):
        with (injection_report_directory / name).open() as file:
            assert not [cell for line in csv.reader(file) for cell in line if cell.startswith("=")]
    assert set(
        read_results(injection_report_directory).predictions[INJECTION_STRINGS[1]]["label"]
    ) == set(INJECTION_STRINGS)


def test_latex_escapes_names(injection_report_directory):
    expected_line = r"\$\textbackslash{}frac\{\$ 50\%\_\&\# &  & 90.0\% & 1,000 \\"
    lines = (injection_report_directory / "tables.tex").read_text().splitlines()
    assert expected_line.split() in map(str.split, lines)


def test_report_starts_with_recommendation_and_ends_with_run_command(tmp_path):
    fields_by_row_id = {
        "big": {"model": "cnn", "misclassified": range(200), "mmacs": 50, "dcase": False},
        "small": {"model": "cnn", "misclassified": range(205), "audio_length": 2, "dcase": True},
        "broken": {"status": "failed", "error": "train: out of memory"},
    }
    reference = {
        "where": {"id": "big"},
        "accuracy": 0.67,
        "source": "A thesis",
        "protocol": "random",
    }
    write_results(create_results(fields_by_row_id, 2000, references=[reference]), tmp_path)
    bench.report(tmp_path)
    text = (tmp_path / "leaderboard.md").read_text()
    expected_fragments = [
        "1 of 3 rows are failed or pending",
        "**Best:** big, with accuracy 90.0%",
        "**Cheapest within 2 points of it:** small: -0.3 points",
        "saw only one fold's training clips",
        "bench export mine.yaml --only id=big --out model.tflite",
        "| audio_length: 2 against 5 | -0.3 |",
        "DCASE |",
        "failed: train: out of memory",
        "| Model | Init | Accuracy, 5 s | Published, 5 s | Accuracy, 2 s | Params |",
        "| cnn |  | 90.0% | 67.0% | 89.8% | 1,000 |",
        "| big | 90.0% | 67.0% | +23.0 | A thesis | random |",
        "Worst mistakes",
        "## Audit",
        "    bench run mine.yaml\n",
    ]
    offsets = [text.index(fragment) for fragment in expected_fragments]
    assert offsets == sorted(offsets)


def test_merged_report_ranks_each_dataset_separately(cli, tmp_path):
    write_results(create_results({"dw": {"misclassified": range(80)}}), tmp_path / "a")
    write_results(create_results({"cnn": {}}), tmp_path / "b")
    write_results(
        create_results({"dw": {"misclassified": []}}, data_digest="e" * 16), tmp_path / "c"
    )
    assert cli("report", "a/results.json", "b", "c").exit_code == 0
    with (tmp_path / "reports/merged/leaderboard.csv").open() as file:
        ranks = [(line["rank"], line["id"]) for line in csv.DictReader(file)]
    assert ranks == [("1", "cnn"), ("2", "dw"), ("1", "dw~2")]
    assert len(read_results(tmp_path / "reports/merged").predictions) == 3


def test_report_backs_up_existing_results_in_output_directory(cli, tmp_path):
    write_results(create_results({"dw": {}}), tmp_path / "a")
    write_results(create_results({"cnn": {}}), tmp_path / "b")
    cli("report", "a", "--out", "b")
    [backup_directory] = tmp_path.glob("b/previous/*")
    assert [row.id for row in read_results(backup_directory).rows] == ["cnn"]


def test_reference_is_compared_using_its_declared_measure():
    from bench.reporting import tables

    fields_by_row_id = {"long": {"model": "dw"}, "short": {"model": "dw", "audio_length": 2}}
    fields_by_row_id["short"]["window_accuracy"] = 0.6
    base_reference = {"source": "them", "protocol": "theirs", "accuracy": 0.65}
    references = [
        base_reference | {"where": {"audio_length": ["5"]}},
        base_reference | {"where": {"audio_length": ["2"]}, "measure": "window_accuracy"},
    ]
    results = create_results(fields_by_row_id, references=references)
    pivot = tables.build_pivot_table(results, results.rows)
    assert dict(zip(pivot.headers[2:-1], map(str, pivot.rows[0][2:-1]), strict=True)) == {
        "Accuracy, 5 s": "90.0%",
        "Published, 5 s": "65.0%",
        "Accuracy, 2 s": "90.0%",
        "By window, 2 s": "60.0%",
        "Published, 2 s": "65.0%",
    }
    assert [str(line[3]) for line in tables.build_reference_table(results, results.rows).rows] == [
        "+25.0",
        "-5.0",
    ]


@pytest.mark.parametrize("second_host", ["h", "another"])
def test_multiple_hosts_are_annotated_and_omit_latency_chart(tmp_path, second_host):
    write_results(create_results({"dw": {}, "cnn": {"host": second_host}}), tmp_path)
    bench.report(tmp_path)
    text = (tmp_path / "leaderboard.md").read_text()
    host_indicators = (
        "host 1 is another; host 2 is h" in text,
        "host 2 |" in text,
        "against ms" not in text,
    )
    assert set(host_indicators) == {second_host != "h"}
