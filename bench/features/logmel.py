"""The log-mel front end, defined once as a TFLite graph.

The same graph computes the training features and is the first part of every export. It maps a
`[1, sample_count]` waveform to `[1, frame_count, bands]`.

The Fourier transform is two stages of small matrix products (one Cooley-Tukey step), which
XNNPACK runs several times faster than TFLite's FFT operator. With sample n = stride * a + b, the
first stage sums over a, and depends on the bin only modulo `period` = fft_size / stride. The second
stage sums over b, for each group of bins with the same first-stage result.
"""

import warnings

import numpy as np
from numpy.typing import NDArray

from bench.features.frontend import Frontend
from bench.litert.graph_builder import GraphBuilder

# Level normalisation fades out below -90 dBFS.
_MIN_POWER = 1e-9


def build_mel_matrix(frontend: Frontend) -> NDArray[np.float64]:
    """Return the `[fft_size / 2 + 1, bands]` mel filter bank.

    The triangular filters are evenly spaced and linear on the HTK mel scale. If
    `frontend.slaney_filters`, they are librosa's Slaney filters instead.
    """
    if frontend.slaney_filters:
        return _build_slaney_matrix(frontend)
    frequencies_hz = np.linspace(0, frontend.sample_rate / 2, frontend.fft_size // 2 + 1)
    mels = np.log1p(frequencies_hz / 700)[:, None]
    edges = np.linspace(
        np.log1p(frontend.fmin / 700), np.log1p(frontend.fmax / 700), frontend.bands + 2
    )
    return np.asarray(np.maximum(0.0, 1 - np.abs(mels - edges[1:-1]) / (edges[1] - edges[0])))


def _build_slaney_matrix(frontend: Frontend) -> NDArray[np.float64]:
    from librosa.filters import mel

    # librosa warns about bands narrower than one FFT bin. Their value is `frontend.floor`.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        filters = mel(
            sr=frontend.sample_rate,
            n_fft=frontend.fft_size,
            n_mels=frontend.bands,
            fmin=frontend.fmin,
            fmax=frontend.fmax,
        )
    return filters.T.astype(np.float64)


def add_log_mel(graph: GraphBuilder, frontend: Frontend) -> int:
    """Apply `frontend` to `graph.input`, and return the index of the log-mel tensor."""
    frame_count = frontend.count_frames(graph.get_shape(graph.input)[1])
    waveform = graph.input
    if frontend.rescale:
        waveform = _add_rescaling(graph, waveform)
    elif frontend.normalised_rms:
        waveform = _add_standardisation(graph, waveform, frontend.normalised_rms, _MIN_POWER)
    if frontend.raw:
        return graph.add_reshape(waveform, [1, frame_count, 1])
    if frontend.preemphasis:
        waveform = _add_preemphasis(graph, waveform, frontend.preemphasis)
    if frontend.centred:
        waveform = _add_reflection_padding(graph, waveform, frontend.window // 2)
    stride = 1 << (frontend.fft_size.bit_length() - 1) // 2
    frame_length = -(-frontend.window // stride) * stride

    hann = np.zeros(frame_length)
    # As in `tf.signal`, a window of odd length is always symmetric.
    hann_length = frontend.window if frontend.symmetric_window else frontend.window | 1
    hann[: frontend.window] = np.hanning(hann_length)[: frontend.window]
    framed = _add_framing(graph, waveform, frame_count, frame_length, frontend.hop)
    windowed = graph.add_binary_operator("MUL", framed, graph.add_constant(hann))
    power, bins = _add_power_spectrum(graph, windowed, frontend.fft_size, stride)
    spectrum = power if frontend.power else graph.add_unary_operator("SQRT", power)
    mel = graph.add_unary_operator(
        "LOG", graph.add_dense(spectrum, build_mel_matrix(frontend)[bins], frontend.floor)
    )
    if (frontend.shift, frontend.divisor) != (0, 1):
        mel = graph.add_binary_operator("ADD", mel, graph.add_constant([frontend.shift]))
        mel = graph.add_binary_operator("MUL", mel, graph.add_constant([1 / frontend.divisor]))
    if frontend.dynamic_range_db or frontend.standardised:
        mel = graph.add_reshape(mel, [1, frame_count * frontend.bands])
    if frontend.dynamic_range_db:
        log_range = frontend.dynamic_range_db / (10 if frontend.power else 20) * np.log(10)
        minimum = graph.add_binary_operator(
            "SUB",
            graph.add_reduction("REDUCE_MAX", mel),
            graph.add_constant([log_range / frontend.divisor]),
        )
        mel = graph.add_binary_operator("MAXIMUM", mel, minimum)
    if frontend.standardised:
        mel = _add_standardisation(graph, mel, 1.0, 1e-6)
    return graph.add_reshape(mel, [1, frame_count, frontend.bands])


def build_log_mel_model(frontend: Frontend, sample_count: int) -> bytes:
    """Return a `.tflite` model that applies `frontend` to a `[1, sample_count]` waveform."""
    graph = GraphBuilder("waveform", [1, sample_count])
    return graph.serialise_model(add_log_mel(graph, frontend), "log_mel")


def _add_rescaling(graph: GraphBuilder, waveform: int) -> int:
    """Min-max scale `waveform` to [-1, 1]. A constant signal maps to zeros."""
    minimum, maximum = (
        graph.add_reduction("REDUCE_MIN", waveform),
        graph.add_reduction("REDUCE_MAX", waveform),
    )
    half = graph.add_constant([0.5])
    centre = graph.add_binary_operator(
        "MUL", graph.add_binary_operator("ADD", maximum, minimum), half
    )
    half_range = graph.add_binary_operator(
        "MUL", graph.add_binary_operator("SUB", maximum, minimum), half
    )
    half_range = graph.add_binary_operator("MAXIMUM", half_range, graph.add_constant([1e-9]))
    return graph.add_binary_operator(
        "DIV", graph.add_binary_operator("SUB", waveform, centre), half_range
    )


def _add_standardisation(graph: GraphBuilder, x: int, target_std: float, epsilon: float) -> int:
    """Give the last axis of `x` a mean of 0 and `target_std`. `epsilon` pads its variance."""
    x = graph.add_binary_operator("SUB", x, graph.add_reduction("MEAN", x))
    variance = graph.add_reduction("MEAN", graph.add_unary_operator("SQUARE", x))
    scale = graph.add_unary_operator(
        "RSQRT", graph.add_binary_operator("ADD", variance, graph.add_constant([epsilon]))
    )
    if target_std != 1:
        scale = graph.add_binary_operator("MUL", scale, graph.add_constant([target_std]))
    return graph.add_binary_operator("MUL", x, scale)


def _add_preemphasis(graph: GraphBuilder, waveform: int, coefficient: float) -> int:
    size = [1, graph.get_shape(waveform)[1] - 1]
    previous, current = (graph.add_slice(waveform, [0, start], size) for start in (0, 1))
    return graph.add_binary_operator(
        "SUB",
        current,
        graph.add_binary_operator("MUL", previous, graph.add_constant([coefficient])),
    )


def _add_reflection_padding(graph: GraphBuilder, waveform: int, margin: int) -> int:
    """MIRROR_PAD copies element by element, so it is applied only to the ends of `waveform`."""
    length = graph.get_shape(waveform)[1]
    padded_start, padded_end = (
        graph.add_mirror_pad(graph.add_slice(waveform, [0, start], [1, margin + 1]), margin)
        for start in (0, length - margin - 1)
    )
    left_padding = graph.add_slice(padded_start, [0, 0], [1, margin])
    right_padding = graph.add_slice(padded_end, [0, 2 * margin + 1], [1, margin])
    return graph.add_concatenation([left_padding, waveform, right_padding])


def _add_framing(
    graph: GraphBuilder, waveform: int, frame_count: int, frame_length: int, hop_length: int
) -> int:
    """Build `[frame_count, frame_length]` from shifted slices of rows of `hop_length` samples."""
    hops_per_frame = -(-frame_length // hop_length)
    row_count = frame_count + hops_per_frame - 1
    rows = graph.add_reshape(
        graph.add_pad_or_trim(waveform, row_count * hop_length), [row_count, hop_length]
    )
    slices = [
        graph.add_slice(
            rows,
            [hop_index, 0],
            [frame_count, min(hop_length, frame_length - hop_index * hop_length)],
        )
        for hop_index in range(hops_per_frame)
    ]
    return graph.add_concatenation(slices) if hops_per_frame > 1 else slices[0]


def _add_power_spectrum(
    graph: GraphBuilder, framed: int, fft_size: int, stride: int
) -> tuple[int, NDArray[np.int_]]:
    """Return the `[frame_count, fft_size / 2]` power tensor, and the FFT bin of each column.

    Bin 0 is omitted, because it belongs to no mel band.
    """
    frame_count, frame_length = graph.get_shape(framed)
    first_stage, second_stage, bins = _compute_dft_factors(fft_size, stride, frame_length // stride)
    group_count = len(second_stage)
    x = graph.add_transpose(
        graph.add_reshape(framed, [frame_count, frame_length // stride, stride]), [0, 2, 1]
    )
    x = graph.add_dense(
        graph.add_reshape(x, [frame_count * stride, frame_length // stride]), first_stage
    )
    x = graph.add_transpose(graph.add_reshape(x, [frame_count * stride * 2, group_count]), [1, 0])
    x = graph.add_reshape(x, [group_count, frame_count, stride * 2])
    real, imaginary = (
        graph.add_unary_operator("SQUARE", graph.add_batch_matmul(x, component))
        for component in (second_stage.real, second_stage.imag)
    )
    power = graph.add_binary_operator("ADD", real, imaginary)
    return graph.add_reshape(
        graph.add_transpose(power, [1, 0, 2]), [frame_count, fft_size // 2]
    ), bins


def _compute_dft_factors(
    fft_size: int, stride: int, tap_count: int
) -> tuple[NDArray[np.float64], NDArray[np.complex128], NDArray[np.int_]]:
    """Return the first-stage matrix, the second-stage matrices and the order of the output bins.

    The shapes are `[tap_count, 2 * group_count]` and `[group_count, 2 * stride, stride]`.
    The signal is real, so residues r and period - r are conjugates and form group r. Residues 0
    and period / 2 are real-valued, and occupy the two slots of group 0.
    """
    period = fft_size // stride
    group_count = period // 2
    angles = 2 * np.pi * np.outer(np.arange(tap_count), np.arange(group_count)) / period
    sines = -np.sin(angles)
    sines[:, 0] = (-1.0) ** np.arange(tap_count)
    first_stage = np.concatenate([np.cos(angles), sines], axis=1)

    bins = np.arange(1, fft_size // 2 + 1)
    bins = bins[np.argsort(np.minimum(bins % period, -bins % period) % group_count, kind="stable")]
    residues = bins % period
    slot_weights = np.stack(
        [
            np.where(residues == group_count, 0, 1),
            np.select(
                [residues == 0, residues == group_count, residues < group_count], [0, 1, 1j], -1j
            ),
        ]
    )
    twiddles = np.exp(-2j * np.pi * np.outer(np.arange(stride), bins) / fft_size)
    second_stage = (
        (twiddles[:, None, :] * slot_weights)
        .reshape(2 * stride, group_count, stride)
        .transpose(1, 0, 2)
    )
    return first_stage, second_stage, bins
