"""Kotlin code that runs an export, with that file's sample rate and input length."""

import json

_LITERT = """\
// Dependency: com.google.ai.edge.litert:litert
val options = CompiledModel.Options(Accelerator.CPU)
val model = CompiledModel.create(context.assets, {file_name}, options)
val inputs = model.createInputBuffers()
val outputs = model.createOutputBuffers()

val samples = FloatArray({sample_count})  // mono, {sample_rate} Hz, in [-1, 1]
inputs[0].writeFloat(samples)
model.run(inputs, outputs)
val scores = outputs[0].readFloat()  // in the order of the table of classes"""

_MEDIAPIPE = """\
// Dependency: com.google.mediapipe:tasks-audio
val options = AudioClassifier.AudioClassifierOptions.builder()
    .setBaseOptions(BaseOptions.builder().setModelAssetPath({file_name}).build())
    .setRunningMode(RunningMode.AUDIO_CLIPS)
    .setScoreThreshold({threshold:g}f)
    .build()
val classifier = AudioClassifier.createFromOptions(context, options)

val samples = FloatArray({sample_count})  // mono, {sample_rate} Hz, in [-1, 1]
val format = AudioData.AudioDataFormat.builder()
    .setNumOfChannels(1).setSampleRate({sample_rate}f).build()
val window = AudioData.create(format, samples.size).apply {{ load(samples) }}
val categories = classifier.classify(window)
    .classificationResults()[0].classifications()[0].categories()"""


def format_kotlin_snippets(
    *, file_name: str, sample_count: int, sample_rate: int, threshold: float
) -> tuple[str, str]:
    """Return the code for plain LiteRT, and for MediaPipe's AudioClassifier."""
    values = {
        "file_name": json.dumps(file_name, ensure_ascii=False).replace("$", r"\$"),
        "sample_count": sample_count,
        "sample_rate": sample_rate,
        "threshold": threshold,
    }
    return _LITERT.format(**values), _MEDIAPIPE.format(**values)
