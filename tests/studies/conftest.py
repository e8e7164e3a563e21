import pytest

from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset

ENCODER_SOURCE = """import keras


def build(bands, weights):
    x = keras.Input((None, bands))
    return keras.Model(x, keras.layers.Identity()(keras.layers.GlobalAveragePooling1D()(x)))
"""
SPECTRUM_MODEL = "{name: spectrum, code: 'spectrum.py:build', weights: none.bin}"


@pytest.fixture(scope="session")
def write_study_suite(tmp_path_factory, isolated_environment):
    """A function that writes a suite on tones. The default encoder outputs the mean spectrum."""
    root = tmp_path_factory.mktemp("studies")
    write_tone_dataset(root / "sounds", clips_per_class=20)
    for index in range(6):
        write_audio_file(
            root / f"new/{index}.wav", generate_waveform(index, 0.5, frequency_hz=6000 + 20 * index)
        )
    (root / "spectrum.py").write_text(ENCODER_SOURCE)
    (root / "none.bin").write_bytes(b"")

    def write_suite(task, *lines, model=SPECTRUM_MODEL):
        path = root / f"{task}.yaml"
        base_lines = [f"task: {task}", "dataset: {path: sounds}", f"model: {model}"]
        path.write_text("\n".join([*base_lines, "audio_length: 0.5", "split: {count: 2}", *lines]))
        return path

    return write_suite
