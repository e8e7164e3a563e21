"""The models available to one suite: the built-in models and the plug-ins that it references."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from bench.errors import BadInputError
from bench.files import expand_user_path
from bench.litert.model_file import TfliteFile
from bench.litert.waveform_model import (
    DEFAULT_WINDOW_SECONDS,
    check_waveform_input,
    resolve_sample_rate,
)
from bench.models import plugins
from bench.models.encoders.tflite import find_embedding
from bench.models.registry import (
    MODELS,
    InitialisationSpec,
    ModelSpec,
    create_hub_model_spec,
    create_scratch_initialisations,
    create_tflite_encoder_spec,
)
from bench.models.weights import UNKNOWN_SOURCE, PretrainedWeights
from bench.results.directory_layout import sanitise_file_name
from bench.stages.code_digest import compute_plugin_digest, read_plugin_snapshot
from bench.stages.plugin import PluginCode
from bench.suite.load import SuiteFile
from bench.suite.settings import ModelSetting


@dataclass
class ModelCatalogue:
    models: dict[str, ModelSpec] = field(default_factory=lambda: dict(MODELS))
    plugin_code: dict[str, PluginCode] = field(default_factory=dict)

    def add_model(self, setting: ModelSetting, base_directory: Path) -> None:
        """Register a plug-in, hub model or encoder file without executing Python code.

        Relative paths are resolved against `base_directory`. An unknown name is ignored here, and
        rejected when the matrix is expanded. Raises `BadInputError` for a missing file or a name
        conflict.
        """
        label = setting.label
        if label in MODELS:
            if setting.code or setting.weights or setting.hub or setting.tflite:
                raise BadInputError(f'"{label}" is a model of bench. Set a different `name`.')
            return
        if setting.tflite is not None:
            self._register_model(label, _create_file_encoder_spec(setting, base_directory))
            return
        if setting.hub is not None:
            weights = _resolve_hub_weights(setting.hub, base_directory)
            self._register_model(
                label, create_hub_model_spec(weights, setting.sample_rate or 16_000, setting.output)
            )
            return
        if setting.code is not None:
            import_root, target = _resolve_plugin_target(setting.code, base_directory)
        elif target := plugins.list_installed_plugins().get(label, ""):
            import_root = plugins.find_import_root(target)
        else:
            return
        initialisations = create_scratch_initialisations(
            InitialisationSpec(epochs=50, learning_rate=5e-3), distilled_epochs=130
        )
        if setting.weights is not None:
            weights_path = base_directory / expand_user_path(setting.weights)
            if not weights_path.is_file():
                raise BadInputError(f"{weights_path}: no such file for `weights`")
            # User-supplied weights were trained on the unstandardised log-mel.
            overrides = {"standardise": False, "probe_initialisation": True}
            initialisations["pretrained"] = InitialisationSpec(
                PretrainedWeights.from_local_path(weights_path),
                12,
                3e-4,
                cropped_epoch_fraction=0,
                config_overrides=overrides,
            )
        spec = ModelSpec(
            "Your own", target, initialisations, mmacs=10, encoders=("frozen", "tuned")
        )
        snapshot = read_plugin_snapshot(import_root, target.partition(":")[0])
        self._register_model(label, spec, PluginCode(snapshot, compute_plugin_digest(snapshot)))

    def _register_model(
        self, label: str, spec: ModelSpec, plugin_code: PluginCode | None = None
    ) -> None:
        if label in self.models and (self.models[label], self.plugin_code.get(label)) != (
            spec,
            plugin_code,
        ):
            raise BadInputError(
                f'two different models are named "{label}". Give each a unique `name`.'
            )
        self.models[label] = spec
        self.plugin_code |= {label: plugin_code} if plugin_code else {}


def _create_file_encoder_spec(setting: ModelSetting, base_directory: Path) -> ModelSpec:
    path, embedding = (
        base_directory / expand_user_path(setting.tflite or ""),
        setting.embedding or "",
    )
    file = TfliteFile.read(path)
    check_waveform_input(file)
    sample_rate = resolve_sample_rate(file, setting.sample_rate)
    find_embedding(
        file, file.sample_count or round(DEFAULT_WINDOW_SECONDS * sample_rate), embedding
    )
    weights = PretrainedWeights.from_local_path(path)
    return create_tflite_encoder_spec(weights, sample_rate, embedding, file.sample_count)


def _resolve_hub_weights(handle: str, base_directory: Path) -> PretrainedWeights:
    if urlsplit(handle).scheme in ("http", "https"):
        file_name = sanitise_file_name(handle.partition("//")[2].rstrip("/"))
        return PretrainedWeights.from_hub(
            file_name, handle, UNKNOWN_SOURCE.licence, f"see {handle}"
        )
    path = base_directory / expand_user_path(handle)
    if not (path / "saved_model.pb").is_file():
        raise BadInputError(f"{path}: not a SavedModel directory: saved_model.pb is missing")
    return PretrainedWeights.from_local_path(path)


def _resolve_plugin_target(code_reference: str, base_directory: Path) -> tuple[Path, str]:
    """Convert `file.py:function` to an import root and a `module:function` target."""
    file_name, _, function_name = code_reference.rpartition(":")
    path = (base_directory / expand_user_path(file_name.strip())).absolute()
    if not path.is_file():
        raise BadInputError(f"{path}: no such file")
    if "." in path.stem:
        raise BadInputError(f"{path}: Python cannot import a module with a dot in its name")
    return path.parent.resolve(), f"{path.stem}:{function_name.strip()}"


def build_model_catalogue(suite_file: SuiteFile) -> ModelCatalogue:
    """Raises `BadInputError`, with the suite's line number, for an invalid model or teacher."""
    catalogue = ModelCatalogue()
    for axis in ("model", "teacher"):
        for index, setting in enumerate(getattr(suite_file.suite.matrix, axis) or []):
            try:
                if not setting.is_finished_file:
                    catalogue.add_model(setting, suite_file.directory)
            except BadInputError as error:
                raise suite_file.source.create_error(["matrix", axis, index], str(error)) from error
    return catalogue
