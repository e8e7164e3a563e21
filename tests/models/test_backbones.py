import numpy as np
import pytest

from bench.models.registry import MODELS


def build_registered_encoder(name, weights=None):
    from bench.models.network import build_encoder

    return build_encoder(MODELS[name].target, 128, weights)


def save_as_keras_2(model, path):
    import h5py
    from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group

    with h5py.File(path, "w") as file:
        save_weights_to_hdf5_group(file, model)


def build_random_application(application, image):
    """Return the Keras application with random kernels, and batch norm statistics from `image`."""
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, application)(
        input_shape=image.shape[1:], include_top=False, weights=None, pooling="avg"
    )
    for layer in model.layers:
        layer.momentum = 0.0
    model(image, training=True)
    return model


def fold_batch_norms(model):
    """Move each batch norm's scale into the preceding kernel, as a deployed model stores it."""
    layer_by_output_id = {id(layer.output): layer for layer in model.layers}
    for norm_layer in (layer for layer in model.layers if hasattr(layer, "moving_mean")):
        gamma, beta, mean, variance = norm_layer.get_weights()
        factor = gamma / np.sqrt(variance + norm_layer.epsilon)
        kernel = layer_by_output_id[id(norm_layer.input)].kernel
        is_depthwise = kernel.shape[-1] == 1
        kernel.assign(kernel * (factor[:, None] if is_depthwise else factor))
        ones = np.ones_like(gamma)
        norm_layer.set_weights([ones, beta - factor * mean, 0 * ones, ones - norm_layer.epsilon])


@pytest.mark.parametrize(
    ("name", "application"), [("mobilenet_v2", "MobileNetV2"), ("xception", "Xception")]
)
def test_encoder_matches_keras_application(tf, tmp_path, name, application):
    x = np.random.default_rng(0).normal(size=(4, 72, 128)).astype("f")
    image = np.stack([x] * 3, -1)
    reference_model = build_random_application(application, image)
    save_as_keras_2(reference_model, tmp_path / "weights.h5")
    encoder, expected = (
        build_registered_encoder(name, tmp_path / "weights.h5"),
        reference_model(image).numpy(),
    )
    assert encoder.count_params() == reference_model.count_params()
    assert expected.std(axis=0).mean() > 0.01
    np.testing.assert_allclose(encoder(x), expected, atol=5e-3)
    assert not any(getattr(layer, "fixed_statistics", False) for layer in encoder.layers)


def test_unfold_batch_norms_preserves_inference_output(tf, tmp_path):
    from bench.models.encoders.keras_applications import unfold_batch_norms

    x = np.random.default_rng(0).normal(size=(4, 64, 128)).astype("f")
    reference_model = build_random_application("MobileNetV2", np.stack([x] * 3, -1))
    fold_batch_norms(reference_model)
    save_as_keras_2(reference_model, tmp_path / "folded.h5")
    encoder = build_registered_encoder("mobilenet_v2", tmp_path / "folded.h5")
    folded_output = encoder(x).numpy()
    assert folded_output.std(axis=0).mean() > 0.01
    np.testing.assert_allclose(encoder(x, training=True), folded_output, atol=1e-3)
    unfold_batch_norms(encoder, lambda: x)
    np.testing.assert_allclose(encoder(x), folded_output, atol=1e-3)
    assert not np.allclose(encoder(2 * x, training=True), encoder(2 * x), atol=0.1)


def test_densenet_parameter_count_matches_keras_application(tf):
    assert build_registered_encoder("densenet169").count_params() == 12_484_480


def test_standardised_kernels_have_mean_0_and_variance_1(tf):
    from bench.models.encoders.densenet import StandardisedConv

    layer = StandardisedConv(5, 3)
    layer.build((None, 3, 3, 4))
    layer.kernel.assign(layer.kernel * 7 + 2)
    # The impulse responses are the effective kernel.
    effective_kernel = layer(np.eye(36, dtype="f").reshape(36, 3, 3, 4))[:, 1, 1].numpy()
    np.testing.assert_allclose(
        [effective_kernel.mean(0), effective_kernel.var(0)], [[0] * 5, [1] * 5], atol=1e-5
    )


def test_group_norm_output_and_gradient_match_keras_layer(tf):
    import keras

    from bench.models.encoders.densenet import GroupNormRelu, Moments

    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(1, 3, (2, 5, 4, 96)), tf.float32)
    norm_layer, reference_layer = GroupNormRelu(), keras.layers.GroupNormalization(32, epsilon=1e-5)
    weights, outputs_and_gradients = list(rng.normal(size=(2, 96))), []
    for layer, apply_layer in (
        (norm_layer, lambda: norm_layer(x, Moments()(x))),
        (reference_layer, lambda: tf.nn.relu(reference_layer(x))),
    ):
        apply_layer()
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = apply_layer()
        outputs_and_gradients.append([y, tape.gradient(y, x)])
    np.testing.assert_allclose(*outputs_and_gradients, atol=1e-4)
