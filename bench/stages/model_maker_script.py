"""Trains and exports with TFLite Model Maker. Runs in Python 3.9, where bench is not installed."""

import json
import os
import sys
import threading
from pathlib import Path


def _exit_on_stdin_eof() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_on_stdin_eof, daemon=True).start()
    import tensorflow as tf
    from tflite_model_maker import audio_classifier

    settings = json.loads(Path(sys.argv[1]).read_text())
    tf.keras.utils.set_random_seed(settings["seed"])
    tf.config.experimental.enable_op_determinism()
    spec = audio_classifier.YamNetSpec(
        model_dir=settings["temporary_directory"],
        yamnet_model_handle=settings["yamnet_path"],
        frame_length=settings["frame_samples"],
        frame_step=7800,
        keep_yamnet_and_custom_heads=False,
    )
    dataset = tf.data.Dataset.from_tensor_slices((settings["wav_paths"], settings["class_indices"]))
    # With `cache=True`, each clip is embedded in the first epoch only.
    loader = audio_classifier.DataLoader(
        dataset, len(dataset), settings["labels"], spec, cache=True
    )
    model = audio_classifier.create(
        loader, spec, batch_size=settings["batch_size"], epochs=settings["epochs"]
    )
    curves = model.model.history.history
    history = [
        {"loss": loss, "accuracy": curves["acc"][epoch]}
        for epoch, loss in enumerate(curves["loss"])
    ]
    Path(settings["output_directory"], "history.json").write_text(json.dumps(history))
    model.export(
        settings["output_directory"],
        tflite_filename="model.tflite",
        export_metadata_json_file=False,
    )


if __name__ == "__main__":
    main()
