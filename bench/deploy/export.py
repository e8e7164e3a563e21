"""Exports a trained network to the bytes of a `.tflite` file."""

from collections.abc import Iterable

from bench.arrays import Float32Array
from bench.deploy.export_spec import ExportSpec
from bench.deploy.graph_assembly import assemble_tflite_model
from bench.deploy.quantisation import convert_network
from bench.training.network import TrainedNetwork


def export_network(
    network: TrainedNetwork, spec: ExportSpec, log_mels: Iterable[Float32Array] = ()
) -> bytes:
    """Return a model that maps a `[1, sample_count]` waveform to `[1, len(labels)]` scores.

    For int8, activation ranges are estimated from `log_mels`, each `[frames, bands]`.
    """
    representative_inputs = [network.scaler(x) if network.scaler else x for x in log_mels]
    input_shape = spec.frontend.count_frames(spec.sample_count), spec.frontend.bands
    converted_models = convert_network(network, input_shape, spec.precision, representative_inputs)
    return assemble_tflite_model(network, spec, converted_models)
