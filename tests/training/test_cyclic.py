from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bench
from bench.errors import BadInputError
from bench.features.frontend import Frontend
from bench.features.waveform_augmentation import WaveformAugmenter
from bench.models.registry import MODELS
from bench.results.lr_bounds import analyse_range_test
from bench.suite.settings import AUGMENTATIONS, FrontendSetting, RecipeSetting
from bench.training.augmented_batches import AugmentedBatches, apply_mixup
from bench.training.batches import Examples, Scaler
from bench.training.recipes import ModelVariant, resolve_recipe
from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset


def resolve_config(model_name, recipe=None, **variant_fields):
    model = MODELS[model_name]
    initialisation = model.initialisations[model.inits[-1]]
    variant = ModelVariant(model, initialisation, Frontend(), 1, **variant_fields)
    return resolve_recipe(RecipeSetting(**recipe or {"name": "cyclic"}), variant, 320, False)


@pytest.mark.parametrize(
    ("model_name", "min_lr", "max_lr", "augmentation_count"),
    [
        ("xception", 7.5e-5, 3.16e-3, 6),
        ("mobilenet_v2", 3.16e-5, 1.1e-3, 6),
        ("densenet169", 3.16e-6, 1.1e-4, 4),
    ],
)
def test_learning_rate_is_triangular_between_published_bounds(
    tf, model_name, min_lr, max_lr, augmentation_count
):
    from bench.training.optimiser import build_optimiser

    config = resolve_config(model_name)
    assert (config.epochs, config.augmentation) == (16, AUGMENTATIONS[:augmentation_count])
    optimiser, mid_lr = build_optimiser(config, 160, []), (min_lr + max_lr) / 2
    expected = {
        0: min_lr,
        20: mid_lr,
        40: max_lr,
        70: (min_lr + mid_lr) / 2,
        80: min_lr,
        120: max_lr,
    }
    for step, learning_rate in expected.items():
        optimiser.iterations.assign(step)
        assert float(optimiser.learning_rate) == pytest.approx(learning_rate, rel=1e-4)


def test_weight_decay_scales_with_learning_rate(tf):
    import keras

    from bench.training.optimiser import build_optimiser

    recipe = {"name": "cyclic", "min_learning_rate": 0.1, "learning_rate": 0.5}
    for step, learning_rate in ((0, 0.1), (40, 0.5)):
        kernel = keras.Variable(np.ones((2, 2), "f"))
        optimiser = build_optimiser(resolve_config("dw", recipe), 160, [kernel])
        optimiser.iterations.assign(step)
        optimiser.apply([tf.zeros((2, 2))], [kernel])
        np.testing.assert_allclose(kernel, 1 - 0.025 * learning_rate, rtol=1e-5)


def test_mixup_targets_sum_to_one_and_match_mixed_inputs():
    targets = np.eye(8, dtype="f")
    batch, mixed_targets = apply_mixup(targets[:, None], targets, np.random.default_rng(0))
    np.testing.assert_allclose(mixed_targets.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(batch[:, 0], mixed_targets, atol=1e-6)
    assert (np.count_nonzero(mixed_targets, axis=1) == 2).sum() > 4


def create_augmented_batch(augmentations, epoch=0):
    waveforms = [generate_waveform(seed) for seed in range(4)]
    examples = Examples(
        [None] * 4, np.arange(4), 4, WaveformAugmenter(waveforms, Frontend(), 16_000)
    )
    config = replace(resolve_config("dw", augmentation=augmentations), batch_size=4)
    return next(AugmentedBatches(examples, config, Scaler.create_identity(64), 0).iter_epoch(epoch))


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_each_augmentation_can_be_enabled_individually(augmentation):
    original_inputs, labels = create_augmented_batch(())
    augmented_inputs, targets = create_augmented_batch((augmentation,))
    assert not np.allclose(original_inputs, augmented_inputs, atol=0.01)
    assert np.array_equal(labels, targets) == (augmentation != "mixup")
    assert np.array_equal(augmented_inputs, create_augmented_batch((augmentation,))[0])


def test_masks_cover_at_most_two_narrow_ranges_per_axis():
    batches = [create_augmented_batch(("masks",), epoch)[0] for epoch in range(20)]
    is_masked = np.concatenate(batches) == 0
    assert is_masked.all(axis=1).sum(axis=1).max() == 2 * 3
    assert is_masked.all(axis=2).sum(axis=1).max() in (7, 2 * 4)


def test_augmentation_setting_overrides_recipe_augmentation():
    config = resolve_config("dw", {"name": "thesis"}, augmentation=())
    assert (config.waveform_noise, config.augmentation, config.epochs) == (None, (), 50)


LEARNING_RATES = np.geomspace(1e-7, 1, 100)


def test_range_test_bounds_enclose_interval_of_decreasing_loss():
    losses = np.interp(np.log10(LEARNING_RATES), [-7, -4, -2, 0], [2, 2, 1, 2])
    noisy_losses = losses + np.random.default_rng(0).normal(0, 0.05, 100)
    bounds = analyse_range_test(list(LEARNING_RATES), list(noisy_losses)).bounds
    assert np.log10(bounds) == pytest.approx([-3.9, -2], abs=0.25)


def test_range_test_plot_labels_learning_rates_as_decimals(tmp_path):
    from bench.reporting.lr_range_plot import plot_lr_range_tests
    from bench.reporting.plot_file import PlotFile

    result = analyse_range_test(list(LEARNING_RATES), [2.0] * 100)
    plot_lr_range_tests({"dw": result}, PlotFile(tmp_path / "r.svg"))
    svg = (tmp_path / "r.svg").read_text()
    assert ">0.001<" in svg
    assert "mathdefault" not in svg


@pytest.mark.parametrize("seed", range(10))
def test_range_test_gives_no_bounds_for_noisy_constant_loss(seed):
    losses = np.random.default_rng(seed).normal(2, 0.1, 100)
    assert analyse_range_test(list(LEARNING_RATES), list(losses)).bounds is None


@pytest.fixture
def suite_path(tmp_path):
    write_tone_dataset(tmp_path / "sounds")
    write_audio_file(tmp_path / "street/1.wav", generate_waveform(9, 2))
    (tmp_path / "s.yaml").write_text(
        "dataset: {path: sounds}\nsplit: {count: 2, only: 1}\nmodel: dw\naudio_length: 0.5\n"
        "recipe: {name: cyclic, batch_size: 8, epochs: 24}\n"
        "augmentation: [none, {without: [mixup, pitch], noise: street}]"
    )
    return tmp_path / "s.yaml"


def test_augmentation_is_a_matrix_axis(suite_path, tmp_path):
    rows = bench.run(suite_path, out=tmp_path / "out").rows
    assert [row.augmentation for row in rows] == ["none", "without=mixup/pitch+noise=street"]
    assert min(row.accuracy for row in rows) > 0.6
    assert rows[0].key != rows[1].key


@pytest.mark.parametrize(
    ("setting", "expected_label"),
    [
        ("Paper", "paper"),
        ({"name": "paper", "hop": 160, "fmin": 0}, "paper+hop=160"),
        ({"hop": 160, "fmin": 0}, "compact+fmin=0"),
    ],
)
def test_frontend_label_lists_only_non_default_settings(setting, expected_label):
    assert FrontendSetting.model_validate(setting).label == expected_label


def test_lr_find_writes_plot_and_suggests_valid_recipe(cli, suite_path, tmp_path):
    result = cli("lr-find", suite_path, "--only", "augmentation=none")
    assert result.exit_code == 0
    assert (tmp_path / "reports/s/lr-find.png").read_bytes().startswith(b"\x89PNG")
    [range_test] = bench.lr_find(suite_path, only={"augmentation": "none"}).range_tests.values()
    assert 1e-6 < range_test.bounds[0] < range_test.bounds[1]
    setting = result.stdout.partition("recipe: ")[2].strip()
    assert cli("run", suite_path, "--set", f"recipe={setting}", "--dry-run").exit_code == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"augmentation": "pich"}, 'unknown augmentation "pich". Did you mean "pitch"'),
        (
            {"augmentation": {"use": ["none", "pitch"]}},
            "cannot be combined with other augmentations",
        ),
        (
            {"augmentation": {"use": "pitch", "noise": "street"}},
            "the noise augmentation is not enabled",
        ),
        ({"augmentation": {"noise": "nowhere"}}, "nowhere"),
        ({"recipe": {"name": "fast", "half_cycle": 2}}, "only `cyclic`"),
        ({"recipe.min_learning_rate": 0.1}, "needs a `learning_rate`"),
        ({"model": "mobilenet_v2", "encoder": "frozen"}, 'augmentation "none" is in no cell'),
    ],
)
def test_invalid_settings_are_rejected_before_training(suite_path, tmp_path, setting, message):
    with pytest.raises(BadInputError, match=message):
        bench.run(suite_path, set=setting, out=tmp_path / "out")


def copy_urbansound8k_sample(source_directory, sample_directory):
    """Copy two clips of each class in the official layout: one from fold 10, and one other."""
    table = pd.read_csv(source_directory / "metadata/UrbanSound8K.csv")
    sample = table.groupby(["class", table["fold"] == 10]).head(1)
    (sample_directory / "metadata").mkdir(parents=True)
    sample.to_csv(sample_directory / "metadata/UrbanSound8K.csv", index=False)
    for fold, file_name in zip(sample["fold"], sample["slice_file_name"], strict=True):
        fold_directory = sample_directory / f"audio/fold{fold}"
        fold_directory.mkdir(parents=True, exist_ok=True)
        (source_directory / f"audio/fold{fold}" / file_name).copy_into(fold_directory)


@pytest.mark.slow
def test_urbansound8k_suite_runs_on_fold_10(
    require_dataset, require_weights, tmp_path, monkeypatch
):
    copy_urbansound8k_sample(require_dataset("urbansound8k"), tmp_path / "data/urbansound8k")
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "data"))
    for name in ("mobilenet_v2", "xception"):
        require_weights(MODELS[name].initialisations["imagenet"].weights.file_name)
    overrides = {"split.only": 10, "recipe.epochs": 2}
    results = bench.run("urbansound8k", set=overrides, out=tmp_path / "out")
    assert [row.status for row in results.rows] == ["ok"] * 3
    assert [row.params for row in results.rows] == [2_270_794, 20_881_970, 12_501_130]
    assert "By class" in (tmp_path / "out/leaderboard.md").read_text()
