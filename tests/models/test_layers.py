"""The fused layers, compared with the equivalent Keras layers."""

import numpy as np
import pytest

from bench.runner.machine import get_local_machine


def randomise_weights(weights, rng):
    for weight in weights:
        values = rng.normal(0, 0.7, weight.shape)
        weight.assign(np.abs(values) + 0.2 if "variance" in weight.name else values)


def create_layer_pair(name):
    from keras import layers

    from bench.models.encoders.convnets import GlobalPooledConv, PooledConv
    from bench.models.layers import ConvBatchNorm

    norm = layers.BatchNormalization
    return {
        "pool": lambda: (
            [PooledConv(4, 1, separable=False)],
            [layers.Conv2D(4, 3, 1, "same", activation="relu"), norm(), layers.MaxPooling2D()],
        ),
        "global_pool": lambda: (
            [GlobalPooledConv(8, dropout=0)],
            [layers.Conv2D(8, 1, activation="relu"), layers.GlobalAveragePooling2D()],
        ),
        "pointwise": lambda: (
            [ConvBatchNorm("c", 5, 1)],
            [layers.Conv2D(5, 1, use_bias=False), norm(), layers.ReLU(6)],
        ),
        "stem": lambda: (
            [ConvBatchNorm("c", 5, 3, 2, activation="relu", scale=False)],
            [layers.Conv2D(5, 3, 2, "same", use_bias=False), norm(scale=False), layers.ReLU()],
        ),
        "depthwise": lambda: (
            [ConvBatchNorm("c", None, 3, 2, "end")],
            [
                layers.ZeroPadding2D(((0, 1), (0, 1))),
                layers.DepthwiseConv2D(3, 2, use_bias=False),
                norm(),
                layers.ReLU(6),
            ],
        ),
        "separable": lambda: (
            [PooledConv(4, 2, separable=True)],
            [layers.SeparableConv2D(4, 3, 2, "same"), layers.ReLU(), norm(), layers.MaxPooling2D()],
        ),
    }[name]()


LAYER_NAMES = ["pool", "global_pool", "pointwise", "stem", "depthwise", "separable"]


def compute_comparison_pairs(tf, name, shape, policy="float32"):
    """Return (fused, reference) pairs of outputs, gradients and moving statistics."""
    import keras

    rng = np.random.default_rng(0)
    fused_model, reference_model = (
        keras.Sequential([keras.Input(shape[1:]), *layers]) for layers in create_layer_pair(name)
    )
    fused_model.layers[0].dtype_policy = policy
    randomise_weights(fused_model.weights, rng)
    reference_model.set_weights(fused_model.get_weights())
    x = tf.constant(rng.normal(0.3, 3, shape), tf.float32)
    upstream = rng.normal(size=reference_model(x).shape).astype("f")

    def collect_tensors(model):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x, training=True)
            loss = tf.reduce_sum(tf.cast(y, tf.float32) * upstream)
        tensors = [y, *tape.gradient(loss, [x, *model.trainable_weights]), *model.weights, model(x)]
        return [tf.cast(value, tf.float32).numpy() for value in tensors]

    return list(zip(collect_tensors(fused_model), collect_tensors(reference_model), strict=True))


@pytest.mark.parametrize("shape", [(4, 9, 7, 6), (3, 8, 6, 1)])
@pytest.mark.parametrize("name", LAYER_NAMES)
def test_outputs_gradients_and_statistics_match_keras_layers(tf, name, shape):
    for actual, expected in compute_comparison_pairs(tf, name, shape):
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.skipif(not get_local_machine().bfloat16, reason="the CPU does not support bfloat16")
@pytest.mark.parametrize("name", LAYER_NAMES)
def test_bfloat16_matches_keras_layers_within_rounding_error(tf, name):
    pairs = compute_comparison_pairs(tf, name, (8, 21, 16, 6), "mixed_bfloat16")
    relative_errors = [
        np.linalg.norm(actual - expected) / np.linalg.norm(expected) for actual, expected in pairs
    ]
    # Rounding can change a pool's argmax or a ReLU input's sign, which reroutes the whole gradient.
    assert 1e-4 < relative_errors[0] < 0.01
    assert max(relative_errors) < 0.15


def test_dropout_matches_rate_resamples_each_step_and_preserves_mean(tf):
    from bench.models.encoders.convnets import GlobalPooledConv

    layer, x = GlobalPooledConv(400, dropout=0.2), tf.ones((50, 1, 1, 1))
    layer.build(x.shape)
    layer.kernel.assign(tf.ones_like(layer.kernel))
    with tf.GradientTape() as tape:
        output = layer(x, training=True)
    assert np.mean(output == 0) == pytest.approx(0.2, abs=0.01)
    assert np.mean(output) == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(tape.gradient(output, layer.bias), np.sum(output, axis=0), rtol=1e-5)
    assert np.any(output != layer(x, training=True))
    assert np.all(layer(x) == 1)


def test_max_pool_tie_routes_gradient_to_one_element(tf):
    from bench.models.fused_batch_norm import apply_relu_norm_pool

    x = tf.constant(np.repeat([1.0, 2.0, 4.0], 4).reshape(3, 2, 2, 1), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = apply_relu_norm_pool(x, tf.zeros(1), tf.ones(1), tf.zeros(1), 1e-3)[0][0]
    gradient = tape.gradient(output, x).numpy()[0].ravel()
    assert gradient[0] > 0 > gradient[1] == gradient[2] == gradient[3]
