"""The plain script: a conventional implementation without bench, the baseline of every ratio.

One process with TensorFlow's defaults, `librosa.load` for each file, stock Keras layers with
`tf.signal.stft` in the model, `model.fit` on arrays, and `TFLiteConverter` with its defaults.
"""

import time

import keras
import librosa
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers


def load_waveforms(paths):
    return np.stack([librosa.load(path, sr=16_000)[0] for path in paths])


class LogMel(layers.Layer):
    def call(self, waveform):
        magnitude = tf.abs(tf.signal.stft(waveform, 400, 160, 512))
        mel = tf.signal.linear_to_mel_weight_matrix(64, 257, 16_000, 125, 7500)
        return tf.expand_dims(tf.math.log(magnitude @ mel + 0.001), -1)


def build_model(model_name, batch_size=None):
    waveform = keras.Input((80_000,), batch_size)
    x = LogMel()(waveform)
    if model_name == "mobilenet_v1":
        backbone = keras.applications.MobileNet((498, 64, 3), include_top=False, weights=None)
        x = backbone(layers.Concatenate()([x] * 3))
    else:
        convolution = layers.SeparableConv2D if model_name == "dw" else layers.Conv2D
        for filters, stride in ((32, 2), (64, 1), (128, 1)):
            x = convolution(filters, 3, stride, "same", activation="relu")(x)
            x = layers.MaxPooling2D()(layers.BatchNormalization()(x))
        x = layers.Dropout(0.2)(layers.Conv2D(256, 1, activation="relu")(x))
    scores = layers.Dense(50, activation="softmax")(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(waveform, scores)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def measure_training_throughput(model_name, paths):
    x, y, model = load_waveforms(paths), np.arange(len(paths)) % 50, build_model(model_name)
    model.fit(x[:64], y[:64], 32, verbose=0)
    batch_end_times = []
    timing_callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs=None: batch_end_times.append(time.time())
    )
    model.fit(x, y, 32, verbose=0, callbacks=[timing_callback])
    return 32 * (len(batch_end_times) - 1) / (batch_end_times[-1] - batch_end_times[0])


def augment_clip(clip, rng):
    noisy = librosa.util.normalize(clip + rng.normal(0, 0.025, len(clip)).astype("f"))
    offset = int(rng.uniform(-0.3, 0.3) * len(clip))
    shifted = np.pad(noisy, (offset, 0)) if offset > 0 else np.pad(noisy[-offset:], (0, -offset))
    return librosa.effects.time_stretch(shifted[: len(clip)], rate=0.85)[: len(clip)]


def train_and_test_dw(train_paths, train_labels, test_paths, test_labels):
    """Run the thesis recipe on one fold. Return `(seconds, accuracy)`, excluding warm-up."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    augment_clip(load_waveforms(train_paths[:1])[0], rng)
    start = time.time()
    x, model = load_waveforms(train_paths), build_model("dw")
    x = np.concatenate([x, [augment_clip(clip, rng) for clip in x]])
    model.fit(x, np.tile(train_labels, 2), 32, epochs=50, verbose=0)
    accuracy = model.evaluate(load_waveforms(test_paths), np.array(test_labels), verbose=0)[1]
    return time.time() - start, accuracy


def measure_augmentation_throughput(clips, tempos, semitones):
    def stretch_and_shift(clip, tempo, semitone_shift):
        clip = librosa.effects.time_stretch(clip, rate=tempo) if tempo != 1 else clip
        return (
            librosa.effects.pitch_shift(clip, sr=44_100, n_steps=semitone_shift)
            if semitone_shift
            else clip
        )

    rng = np.random.default_rng(0)
    stretch_and_shift(clips[0], 0.81, 1)
    start = time.time()
    for clip in clips:
        stretch_and_shift(clip, rng.choice(tempos), rng.choice(semitones))
    return len(clips) / (time.time() - start)


def measure_yamnet_throughput(model_directory, paths):
    hub_model = tf.saved_model.load(model_directory)
    hub_model(load_waveforms(paths[:1])[0])
    start = time.time()
    for path in paths:
        hub_model(librosa.load(path, sr=16_000)[0])[1].numpy()
    return len(paths) / (time.time() - start)


def measure_load_seconds(paths):
    load_waveforms(paths[:1])
    start = time.time()
    for path in paths:
        librosa.load(path, sr=16_000)
    return time.time() - start


def convert_dw_to_tflite():
    return tf.lite.TFLiteConverter.from_keras_model(build_model("dw", batch_size=1)).convert()


def convert_saved_model(directory):
    return tf.lite.TFLiteConverter.from_saved_model(str(directory)).convert()


def score_files_in_litert(model_path, paths):
    """Return the seconds, after a warm-up, and YAMNet's mean scores for each file."""
    run_model = Interpreter(str(model_path)).get_signature_runner()

    def score_file(path):
        return run_model(waveform=librosa.load(path, sr=16_000)[0])["output_0"].mean(axis=0)

    score_file(paths[0])
    start = time.perf_counter()
    scores = np.stack([score_file(path) for path in paths])
    return time.perf_counter() - start, scores
