"""A setting in a suite file or an option is either applied or rejected, and never dropped."""

import re

import pytest

from bench.api.options import format_filters
from bench.errors import BadInputError
from bench.suite.load import load_suite

MINIMAL_SUITE = "dataset: synthetic\nmodel: dw\n"


@pytest.fixture
def load_yaml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_yaml(content, *overrides):
        (tmp_path / "s.yaml").write_text(content)
        return load_suite("s.yaml", overrides)

    return load_yaml


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("budgets: {min_accuracy: 0,99}", '"99" has no value.*decimal point'),
        ("budgets: {max_size_bytes: 400,000}", '"000" has no value.*thousands'),
        ("budgets: {min_accuracy:0.99, max_params: 9}", "Put a space after the colon"),
        ("unknown: {path: x, classes:dog}", '"classes:dog" has no value'),
        ("matrix: {teacher: mn04, dw, cnn}", '"dw" has no value.*Write a list in'),
        ("budgets: {min_accuracy: , max_params: 9}", '"min_accuracy" has no value'),
        ("seeds:", '"seeds" has no value'),
        ("recipe: {epoch: null}", 'unknown key "epoch"'),
        ("recipie: ~", 'unknown key "recipie"'),
        ("exclude: {model: dw, init: null}", "init: should be a valid string"),
        (r'unknown: {path: "~a\0"}', "NUL character"),
    ],
)
def test_key_without_usable_value_is_rejected_with_line(load_yaml, line, message):
    with pytest.raises(BadInputError, match=f"s.yaml:3: .*{message}"):
        load_yaml(MINIMAL_SUITE + line)


def test_null_and_empty_sections_take_defaults(load_yaml):
    content = (
        "name: null\ndataset: {name: synthetic, group_by: ~}\nmatrix: {model: dw, init: null}\n"
        "recipe: null\nbudgets:\n  # - min_accuracy: 0.9\nexclude:\n"
    )
    assert load_yaml(content).suite == load_yaml(MINIMAL_SUITE).suite


@pytest.mark.parametrize(
    ("anchor", "message"),
    [
        ("{" + ", ".join(f"k{index}: ~" for index in range(3000)) + "}", "50,000 values"),
        ("{? " + "k" * 50_000 + " : x}", "5,000,000 characters"),
        ("x" * 50_000, "5,000,000 characters"),
    ],
    ids=["null values", "long key", "long value"],
)
def test_expanded_aliases_count_towards_limits(load_yaml, anchor, message):
    with pytest.raises(BadInputError, match=f"s.yaml:1: more than {message}"):
        load_yaml(f"a: &a {anchor}\nb: [{'*a, ' * 200}]")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["budgets={min_accuracy: 0,99}"], 'the key "99" has no value'),
        (["name=run #2"], "# starts a YAML comment"),
        (["dataset.group_by=#"], "# starts a YAML comment"),
        (["model=dw", "matrix.model=cnn"], "conflicts with --set model=dw"),
        (["recipe.epoch=null"], 'unknown key "epoch"'),
        (["seeds=1", "matrix=1"], "matrix: expected `key: value` pairs"),
        (["name=caf\udce9"], "this is not UTF-8 text"),
        (["a." * 2000 + "a=1"], "the key has more than 20 parts"),
    ],
)
def test_override_that_would_be_dropped_is_rejected(load_yaml, overrides, message):
    with pytest.raises(BadInputError, match=re.escape(f"--set {overrides[-1]}: {message}")):
        load_yaml(MINIMAL_SUITE, *overrides)


def test_every_override_is_applied_in_any_order(load_yaml):
    suite = load_yaml(
        "dataset: {path: x, group_by: folder}\nmodel: dw\nbudgets: []",
        *("recipe.epochs=3", "recipe=thesis", "dataset.group_by=null", "name='run #2'"),
        *("budgets.min_accuracy=0.9", "budgets.where.model=dw"),
    ).suite
    assert suite.matrix.recipe[0].label == "thesis+epochs=3"
    assert (suite.name, suite.matrix.dataset[0].group_by) == ("run #2", None)
    [budget] = suite.budgets
    assert (budget.min_accuracy, budget.where) == (0.9, {"model": ["dw"]})


def test_tilde_without_such_user_is_relative_to_suite(load_yaml, tmp_path):
    assert load_yaml(MINIMAL_SUITE).resolve_path("~sounds/a") == tmp_path / "~sounds/a"


def test_filter_without_values_is_rejected():
    with pytest.raises(BadInputError, match="values for model is empty"):
        format_filters({"model": []})
