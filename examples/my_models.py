"""An example of a custom model. Try `bench check-model examples/my_models.py:build`."""

import keras
from keras import layers


def build(bands: int) -> keras.Model:
    """Map a `[frames, bands]` log-mel to one embedding. bench adds the front end and the head."""
    log_mel = keras.Input((None, bands))
    features = log_mel
    for filter_count in (48, 64, 96):
        features = layers.Conv1D(filter_count, 5, strides=2, padding="same", use_bias=False)(
            features
        )
        features = layers.ReLU()(layers.BatchNormalization()(features))
    pooled = [layers.GlobalAveragePooling1D()(features), layers.GlobalMaxPooling1D()(features)]
    return keras.Model(log_mel, layers.Concatenate()(pooled))
