import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.errors import BadInputError
from bench.models.registry import MODELS
from bench.suite.load import list_bundled_suites, load_suite
from bench.suite.matrix import expand_matrix, select_cells
from bench.suite.schema import matches_filter

MINIMAL_SUITE = "dataset: synthetic\nmatrix:\n  model: [dw]\n"


@pytest.fixture
def load_yaml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_yaml(content, *overrides):
        (tmp_path / "s.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_suite("s.yaml", overrides)

    return load_yaml


def list_cell_ids(file, *only):
    return [cell.id for cell in select_cells(expand_matrix(file, MODELS), only)]


@pytest.mark.parametrize("name", list_bundled_suites())
def test_bundled_suites_expand(name):
    assert len(list_cell_ids(load_suite(name))) >= 2


def test_unsupported_combinations_are_omitted():
    assert list_cell_ids(load_suite("esc50"), "precision=float32", "audio_length=5.0") == [
        "cnn-5s-random-float32",
        "dw-5s-random-float32",
        "mobilenet_v1-5s-random-float32",
        "mobilenet_v1-5s-imagenet-float32",
        "yamnet-5s-audioset-float32",
        "mn04-5s-audioset-float32",
    ]


def test_default_init_is_pretrained(load_yaml):
    file = load_yaml("dataset: esc50\nmatrix: {model: [cnn, mobilenet_v1]}")
    assert list_cell_ids(file) == ["cnn-5s-random-float32", "mobilenet_v1-5s-imagenet-float32"]


def test_axis_applies_only_to_models_that_support_it(load_yaml):
    file = load_yaml(
        "dataset: esc50\nmatrix:\n  model: [dw, yamnet]\n  frontend: [compact, external]\n"
        "  recipe: [thesis, {name: fast, epochs: 5}]"
    )
    assert list_cell_ids(file, "recipe=fast+epochs=5") == [
        "dw-5s-random-float32-fast+epochs=5-compact",
        "dw-5s-random-float32-fast+epochs=5-external",
        "yamnet-5s-audioset-float32-fast+epochs=5",
    ]
    assert list_cell_ids(file, "recipe=fast") == list_cell_ids(file, "recipe=fast+epochs=5")
    assert [cell.head for cell in expand_matrix(file, MODELS)[-2:]] == ["embeddings", "pooled"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "dataset: esc50\nmatrix:\n  model:\n    - dw\n    - yamnett",
            's.yaml:5: unknown model "yamnett". Did you mean "yamnet"? See `bench list models`.',
        ),
        (
            MINIMAL_SUITE + "recipie: fast",
            's.yaml:4: unknown key "recipie". Did you mean "recipe"?',
        ),
        (MINIMAL_SUITE + "recipe: fsat", 's.yaml:4: unknown recipe "fsat". Did you mean "fast"?'),
        (
            MINIMAL_SUITE + "recipe:\n  name: fast\n  epoch: 3",
            's.yaml:6: unknown key "epoch". Did you',
        ),
        (
            MINIMAL_SUITE + "precision: [float32, in8]",
            's.yaml:4: unknown precision "in8". Did you mean',
        ),
        (
            MINIMAL_SUITE + "  audio_length: [five]",
            "s.yaml:4: audio_length: should be a valid number",
        ),
        (
            MINIMAL_SUITE + "  audio_length: [nan]",
            "s.yaml:4: audio_length: should be a finite number",
        ),
        (MINIMAL_SUITE + "  audio_length: [2, 2.0]", 's.yaml:4: audio_length: "2" is listed twice'),
        (MINIMAL_SUITE + "  model: [cnn]", 's.yaml:4: duplicate key "model" (first on line 3)'),
        (MINIMAL_SUITE + "  init: [random, imagenet]", 's.yaml:4: init "imagenet" is in no cell'),
        (MINIMAL_SUITE + "  init: [audioset]", 's.yaml:3: model "dw" is in no cell'),
        (MINIMAL_SUITE + "  head: [native]", 's.yaml:4: head "native" is in no cell'),
        (MINIMAL_SUITE + "model: cnn", "s.yaml:4: `model` is set here and again in the matrix"),
        (
            MINIMAL_SUITE + "budgets:\n  - min_accuracy: 70",
            "s.yaml:5: min_accuracy: should be less than",
        ),
        (
            MINIMAL_SUITE + "budgets:\n  - where: {modle: dw}\n    max_params: 1",
            'Did you mean "model"?',
        ),
        (
            MINIMAL_SUITE + "budgets:\n  - where: {model: dw}",
            "s.yaml:5: budgets: a budget needs a limit",
        ),
        (
            MINIMAL_SUITE + "frontend: {fmax: 9000}",
            "s.yaml:4: frontend: expected fmin (125) < fmax (9000)",
        ),
        ("name:\xa0x\n" + MINIMAL_SUITE, "contains no-break spaces"),
        (MINIMAL_SUITE + "\tseeds: [1]", "Use spaces, not tabs"),
        (MINIMAL_SUITE + "name: !!python/name:os.system", "s.yaml:4: YAML tags"),
        ("matrix: {model: dw}", "s.yaml:1: `dataset` is required"),
        ("dataset: esc50", "s.yaml:1: `matrix.model` is required"),
        ("", "s.yaml:1: a suite must be a mapping"),
        (b"name: caf\xe9", "s.yaml: this is not UTF-8 text"),
    ],
)
def test_invalid_suite_error_includes_line_number(load_yaml, content, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        list_cell_ids(load_yaml(content))


EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)
AUDIO_LENGTHS = ", ".join(str(1 + n / 100) for n in range(600))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * 300_000, "at most 256,000 bytes"),
        ("[" * 100_000, "nested more than 20 levels"),
        ("a: &a [*a]", "aliases nest more than 20 levels"),
        (EXPONENTIAL_ALIASES, "more than 50,000 values"),
        (
            f"{MINIMAL_SUITE}  audio_length: [{AUDIO_LENGTHS}]\n"
            "precision: [float32, float16, dynamic, int8]",
            "2,400",
        ),
    ],
    ids=["size", "depth", "cycle", "aliases", "cells"],
)
def test_suite_exceeding_limit_is_rejected(load_yaml, content, message):
    with pytest.raises(BadInputError, match=message):
        list_cell_ids(load_yaml(content))


def test_labels_are_preserved_as_strings(load_yaml):
    file = load_yaml(
        "dataset: {path: x, classes: [001, NA, no, 1e3, null, 1.50]}\nmatrix: {model: dw}"
    )
    assert file.suite.matrix.dataset[0].classes == ["001", "NA", "no", "1e3", "null", "1.50"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encoding_and_paths_are_normalised(load_yaml, encoding):
    expected = load_yaml("dataset:\n  path: my/café\nmatrix:\n  model: [dw]\n").suite
    windows_yaml = "Dataset:\r\n  Path: my\\café\r\nMatrix:\r\n  Model: [DW]\r\n\r\n"
    assert load_yaml(windows_yaml.encode(encoding)).suite == expected


def test_set_overrides_dotted_keys_and_axes(load_yaml):
    overrides = "recipe.epochs=3", "audio_length=[1, 2]", "split.only=2", "seeds=[4, 5]"
    suite = load_yaml(MINIMAL_SUITE + "recipe: thesis", *overrides).suite
    assert suite.matrix.recipe[0].label == "thesis+epochs=3"
    assert (suite.matrix.audio_length, suite.seeds) == ([1, 2], [4, 5])
    assert suite.matrix.split[0].only == ["2"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("recipe.epoch=3", '--set recipe.epoch=3: unknown key "epoch". Did you mean "epochs"?'),
        ("model=dww", '--set model=dww: unknown model "dww"'),
        ("recipe", "--set recipe: expected the form KEY=VALUE"),
        ("seeds.x=1", "--set seeds.x=1: "),
    ],
)
def test_invalid_set_error_names_option(load_yaml, override, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        list_cell_ids(load_yaml(MINIMAL_SUITE, override))


@pytest.mark.parametrize(
    ("only", "message"),
    [
        (["modl=dw"], 'Did you mean "model"'),
        (["model=yamnt"], 'Did you mean "yamnet"'),
        (["model=dw", "init=imagenet"], "no cell has model=dw and init=imagenet"),
    ],
)
def test_invalid_only_option_is_rejected(only, message):
    with pytest.raises(BadInputError, match=message):
        list_cell_ids(load_suite("esc50"), *only)


YAML_SCALARS = st.sampled_from(
    [
        "matrix",
        "model",
        "dataset",
        "dw",
        "name",
        "recipe",
        "budgets",
        "where",
        "split",
        "1",
        "<<",
        "é",
    ]
)
YAML_TREES = st.recursive(
    YAML_SCALARS,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(YAML_SCALARS, children, max_size=3)
    ),
)


@given(
    st.dictionaries(YAML_SCALARS, YAML_TREES),
    st.lists(st.lists(YAML_SCALARS, min_size=1, max_size=3), max_size=1),
)
def test_arbitrary_tree_loads_or_raises_bad_input_error(tmp_path_factory, tree, override_paths):
    import yaml

    path = tmp_path_factory.getbasetemp() / "tree.yaml"
    path.write_text(yaml.safe_dump({"dataset": "nbac", "matrix": {"model": "dw"}} | tree))
    with contextlib.suppress(BadInputError):
        assert list_cell_ids(load_suite(path, [".".join(keys) + "=1" for keys in override_paths]))


def test_exclude_removes_matching_cells(load_yaml):
    suite = "dataset: esc50\nmatrix: {model: [dw, cnn], audio_length: [5, 2]}\nexclude:\n  - "
    assert [
        cell_id[:6] for cell_id in list_cell_ids(load_yaml(suite + "{model: CNN, audio_length: 2}"))
    ] == [
        "dw-5s-",
        "dw-2s-",
        "cnn-5s",
    ]
    for axis_filter, reason in (("{model: cn}", "matches no"), ("{init: random}", "leaves no")):
        with pytest.raises(BadInputError, match=f"s.yaml:4: this `exclude` {reason} cell"):
            list_cell_ids(load_yaml(suite + axis_filter))


@pytest.mark.parametrize("name", ["thesis_esc50", "thesis_nbac"])
def test_each_thesis_cell_has_one_reference_with_matching_measure(name):
    file = load_suite(name)
    cells = expand_matrix(file, MODELS)
    assert len(cells) == 14
    for cell in cells:
        [reference] = [
            reference
            for reference in file.suite.references
            if matches_filter(reference.where, cell.axes)
        ]
        assert (reference.measure == "window_accuracy") == (cell.audio_length == 2)
