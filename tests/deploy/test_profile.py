import json

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import bench
from bench.litert.graph_builder import GraphBuilder


def test_profile_of_dcase_baseline_matches_published_complexity(require_reference, cli):
    path = require_reference("dcase2022_baseline.tflite")
    profile = bench.profile(path)
    assert (profile["macs"], profile["weight_bytes"]) == (29_234_920, 46_512)
    assert (profile["counted_whole"], profile["precision"]) == (True, "int8")
    assert "29,234,920" in cli("profile", path).stdout
    predict_result = cli("predict", path, "night.wav")
    assert (predict_result.exit_code, "not an audio model" in predict_result.stderr) == (2, True)


def test_profile_of_export_matches_results_row(tone_results, cli):
    for row in tone_results.rows:
        profile = json.loads(cli("profile", tone_results.folder / row.tflite, "--json").stdout)
        common_keys = set(profile) & set(row.model_dump()) - {"tflite"}
        complexity_keys = {key for key in common_keys if not key.startswith("latency")}
        assert complexity_keys >= {
            "params",
            "mmacs",
            "frontend_mmacs",
            "weight_bytes",
            "size_bytes",
            "dcase",
        }
        assert {key: profile[key] for key in complexity_keys} == row.model_dump(
            include=complexity_keys
        )
        assert 0 < profile["latency_ms"] <= profile["latency_p95_ms"]
    assert [row.dcase for row in tone_results.rows] == [False, True]


def test_profile_matches_known_counts_and_reports_uncounted_operator(tmp_path, cli):
    graph = GraphBuilder("x", [1, 100])
    hidden = graph.add_dense(graph.input, np.ones((100, 20)))
    doubled = graph.add_binary_operator("ADD", hidden, hidden)
    summed = graph.add_operator(
        "CUMSUM", [doubled, graph.add_constant(1)], [1, 20], schema.CumsumOptionsT()
    )
    (tmp_path / "m.tflite").write_bytes(graph.serialise_model(summed, "y"))
    profile = bench.profile(tmp_path / "m.tflite", threads=2)
    assert [layer["macs"] for layer in profile["layers"]] == [2000, 20, None]
    assert (profile["params"], profile["peak_activation_bytes"]) == (2020, 480)
    assert "Missing from the MACs: CUMSUM" in cli("profile", "m.tflite").stdout


def test_profile_counts_weights_stored_by_offset_and_size(tmp_path):
    graph = GraphBuilder("x", [1, 100])
    output = graph.add_dense(graph.input, np.ones((100, 20)))
    (tmp_path / "inline.tflite").write_bytes(graph.serialise_model(output, "y"))
    flatbuffer_size, appended_data = 4096, b""
    for buffer in graph.model.buffers[1:]:
        buffer.offset, buffer.size = flatbuffer_size + len(appended_data), len(buffer.data)
        appended_data, buffer.data = appended_data + buffer.data.tobytes(), None
    content = graph.serialise_model(output, "y").ljust(flatbuffer_size, b"\0") + appended_data
    (tmp_path / "appended.tflite").write_bytes(content)
    for name in ("inline.tflite", "appended.tflite"):
        profile = bench.profile(tmp_path / name)
        assert (profile["params"], profile["weight_bytes"], profile["macs"]) == (2020, 8080, 2000)
    (tmp_path / "truncated.tflite").write_bytes(content[:-1])
    with pytest.raises(bench.BadInputError, match=r"truncated\.tflite: the file is corrupt"):
        bench.profile(tmp_path / "truncated.tflite")


def test_profile_counts_weights_in_called_subgraph(tmp_path):
    graph = GraphBuilder("x", [1, 100])
    graph.serialise_model(graph.add_dense(graph.input, np.ones((100, 100))), "y")
    caller = GraphBuilder("x", [1, 100])
    caller.model = graph.model
    graph.model.subgraphs.insert(0, caller.subgraph)
    condition = caller.add_operator("GREATER", [caller.input] * 2, [1, 100])
    caller.subgraph.tensors[condition].type = schema.TensorType.BOOL
    options = schema.IfOptionsT(thenSubgraphIndex=1, elseSubgraphIndex=1)
    output = caller.add_operator("IF", [condition, caller.input], [1, 100], options)
    (tmp_path / "m.tflite").write_bytes(caller.serialise_model(output, "y"))
    profile = bench.profile(tmp_path / "m.tflite")
    assert (profile["params"], profile["weight_bytes"]) == (10_100, 40_400)
    assert profile["uncounted_operators"] == ["IF"]


@pytest.mark.parametrize(
    ("corrupt_content", "expected_message"),
    [
        (lambda content: b"", "not a TFLite model"),
        (lambda content: b"hello, this is text", "not a TFLite model"),
        (lambda content: content[: len(content) // 2], "corrupt"),
        (lambda content: content[:8] + b"\xff" * 400 + content[408:], "corrupt"),
        (lambda content: content[:-30], "corrupt"),
    ],
)
def test_corrupt_model_file_exits_with_status_2(
    tone_results, cli, tmp_path, corrupt_content, expected_message
):
    (tmp_path / "m.tflite").write_bytes(
        corrupt_content((tone_results.folder / tone_results.rows[0].tflite).read_bytes())
    )
    for result in (cli("profile", "m.tflite"), cli("predict", "m.tflite", "a.wav")):
        assert result.exit_code == 2
        assert result.stderr.startswith("m.tflite: ")
        assert expected_message in result.stderr


def test_profile_counts_custom_operator_model_without_latency(tmp_path, cli):
    graph = GraphBuilder("x", [1, 100])
    y = graph.add_unary_operator("CUSTOM", graph.add_dense(graph.input, np.ones((100, 20))))
    graph.model.operatorCodes[-1].customCode = "Mystery"
    (tmp_path / "m.tflite").write_bytes(graph.serialise_model(y, "y"))
    profile = bench.profile(tmp_path / "m.tflite")
    assert (profile["macs"], profile["uncounted_operators"]) == (2000, ["Mystery"])
    assert profile["latency_ms"] is None
    assert "Not timed: LiteRT cannot run it" in cli("profile", "m.tflite").stdout
    assert "LiteRT cannot run it" in cli("predict", "m.tflite", "a.wav").stderr
