import numpy as np
import pytest
import soundfile

from bench.errors import BadInputError
from bench.features.logmel import build_log_mel_model
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.heads import pool_embeddings
from bench.models.registry import MODELS
from bench.training.batches import Examples
from bench.training.config import TrainingConfig


def build_registered_encoder(name, weights=None):
    from bench.models.network import build_encoder

    return build_encoder(MODELS[name].target, 64, weights)


@pytest.mark.parametrize(
    ("name", "published_counts"),
    [
        ("cnn", {50: 139_442, 13: 129_933, 12: 129_676}),
        ("dw", {50: 58_139, 13: 48_630, 12: 48_373}),
        ("mobilenet_v1", {50: 3_280_114, 13: 3_242_189, 12: 3_241_164}),
    ],
)
def test_parameter_counts_match_published_values(tf, name, published_counts):
    import keras

    encoder = build_registered_encoder(name)
    for class_count, expected_count in published_counts.items():
        model = keras.Model(encoder.input, keras.layers.Dense(class_count)(encoder.output))
        assert model.count_params() == expected_count


@pytest.fixture(scope="module")
def yamnet_encoder(tf):
    return build_registered_encoder("yamnet")


@pytest.mark.parametrize("head", ["embeddings", "native"])
@pytest.mark.parametrize(
    ("class_count", "expected_count"), [(50, 51_250), (13, 13_325), (12, 12_300)]
)
def test_yamnet_head_parameter_counts_match_published_values(
    yamnet_encoder, head, class_count, expected_count
):
    from bench.training.network import TrainedNetwork
    from bench.training.train import train_head

    log_mels = np.random.default_rng(0).normal(size=(2, 144, 64)).astype("f")
    embeddings = yamnet_encoder(log_mels).numpy()
    features = [clip.reshape(-1, clip.shape[-1]) for clip in pool_embeddings(embeddings, head)]
    examples = Examples(features, np.arange(2), class_count)
    weights = train_head(examples, None, TrainingConfig("every_window", epochs=0), 0)
    network = TrainedNetwork(yamnet_encoder, head, weights)
    probabilities = network(log_mels)
    assert network.trainable_parameter_count == expected_count
    np.testing.assert_allclose(np.sum(probabilities, axis=1), [1, 1], rtol=1e-5)


def test_yamnet_embeddings_match_hub_model(tf, require_weights, require_dataset):
    hub_model = tf.saved_model.load(str(require_weights("yamnet-hub")))
    encoder = build_registered_encoder("yamnet", require_weights("yamnet.h5"))
    clip, _ = soundfile.read(min(require_dataset("nbac/audio/snoring").iterdir()), dtype="float32")
    for sample_count, patch_count in ((80_000, 10), (32_000, 4), (8_000, 1)):
        waveform = clip[:sample_count]
        log_mel = LiteRtInterpreter(build_log_mel_model(MODELS["yamnet"].frontend, sample_count))(
            waveform
        )
        embeddings = encoder(log_mel[None]).numpy()[0]
        assert embeddings.shape == (patch_count, 1024)
        np.testing.assert_allclose(embeddings, hub_model(waveform)[1], atol=1e-3)


def test_mobilenet_matches_keras_application_with_first_20_layers_frozen(tf, require_weights):
    import keras

    weights = require_weights("mobilenet_1_0_224_tf_no_top.h5")
    reference_model = keras.applications.MobileNet(
        (198, 64, 3), include_top=False, weights=None, pooling="avg"
    )
    reference_model.load_weights(weights)
    for layer in reference_model.layers[:20]:
        layer.trainable = False
    encoder = build_registered_encoder("mobilenet_v1", weights)
    x = np.random.default_rng(0).normal(size=(2, 198, 64)).astype("f")
    np.testing.assert_allclose(encoder(x), reference_model(np.stack([x] * 3, -1)), atol=2e-3)
    assert [weight.shape for weight in encoder.trainable_weights] == [
        weight.shape for weight in reference_model.trainable_weights
    ]


@pytest.mark.parametrize("name", ["yamnet", "mobilenet_v1"])
def test_corrupt_weights_error_names_file(tf, tmp_path, name):
    (tmp_path / "broken.h5").write_bytes(b"not weights")
    with pytest.raises(BadInputError, match=r"broken\.h5 is corrupt"):
        build_registered_encoder(name, tmp_path / "broken.h5")


def test_tiny_meets_dcase_limits_for_5_second_clip():
    import bench

    cost = bench.check_model("tiny", audio_length=5, classes=50).costs["int8"]
    assert 100_000 < cost["weight_bytes"] <= 128_000
    assert 10 < cost["mmacs"] <= 30
