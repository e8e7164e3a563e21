"""Resolves a suite's selected cells into plans. Invalid input raises here, before any training."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

from bench.data.dataset import Dataset
from bench.data.load import DatasetSettingError, check_dataset_name
from bench.data.recordings import load_task_dataset
from bench.errors import BadInputError
from bench.files import get_storage_directory
from bench.models.weights import PretrainedWeights
from bench.planning.dataset_shards import ShardedDataset, read_dataset_scan
from bench.planning.distractors import load_distractor_dataset
from bench.planning.finished_files import FinishedFiles, JobRunner
from bench.planning.model_backend import ModelBackend
from bench.planning.model_catalogue import build_model_catalogue
from bench.planning.model_resolution import compute_common_band_hz, resolve_cell_model
from bench.planning.partitioned_dataset import DatasetRequest
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import PreparedDataset, prepare_dataset
from bench.runner.auxiliary_datasets import list_auxiliary_sources, load_auxiliary_datasets
from bench.runner.dask_executor import DaskExecutor
from bench.runner.dataset_scan import open_job_runner
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import Machine, get_local_machine
from bench.runner.model_check import create_required_check_job, run_model_checks
from bench.runner.plugin_inspection import inspect_plugins
from bench.runner.store import JobStore
from bench.stages.job import Job
from bench.suite.load import SuiteFile
from bench.suite.matrix import Cell, expand_matrix, select_cells
from bench.suite.settings import DatasetSetting, ModelSetting
from bench.suite.task_registry import TASKS
from bench.tasks.dispatch import create_cell_plan
from bench.tasks.plan import Plan

log = logging.getLogger("bench")


@dataclass
class Session:
    suite_file: SuiteFile
    # The `--only` filters that select cells.
    only: Sequence[str] = ()
    max_workers: int | None = None
    dask_executor: DaskExecutor | None = None

    def __post_init__(self) -> None:
        if self.max_workers is not None and self.max_workers < 1:
            raise BadInputError(f"jobs must be at least 1, got {self.max_workers}")
        self.store = JobStore(get_storage_directory("cache"))
        catalogue = self.catalogue = build_model_catalogue(self.suite_file)
        self.all_cells: list[Cell] = expand_matrix(self.suite_file, catalogue.models)
        for setting in self.suite_file.suite.matrix.dataset:
            with self._locate_dataset_errors(setting):
                check_dataset_name(setting)
        self.cells = select_cells(self.all_cells, self.only)
        self.models: dict[str, ModelBackend] = {
            cell.id: resolve_cell_model(cell, self.suite_file, catalogue) for cell in self.cells
        }

    @property
    def machine(self) -> Machine:
        """The machine, or the Dask cluster, that runs the training jobs."""
        return self.dask_executor.machine if self.dask_executor else get_local_machine()

    @property
    def weights(self) -> list[PretrainedWeights]:
        return [weights for model in self.models.values() for weights in model.weights]

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.suite_file, self.machine.device, self.machine.bfloat16)

    def load_dataset(self, setting: DatasetSetting) -> Dataset:
        with self._locate_dataset_errors(setting):
            target_type = TASKS[self.suite_file.suite.task].target_type
            return load_task_dataset(setting, self.suite_file.directory, target_type)

    def create_plans(self) -> list[Plan]:
        """Download missing data and weights, audit each dataset, and plan each selected cell."""
        worker_count = min(self.max_workers or len(self.cells), len(self.cells))
        with JobScheduler(self.store, get_local_machine(), worker_count) as scheduler:
            self._check_models(scheduler)
        for weights in set(self.weights):
            weights.ensure_downloaded()
        cells = {(cell.dataset.label, cell.split.label): cell for cell in self.cells}
        prepared_datasets = dict(zip(cells, self._prepare_datasets([*cells.values()]), strict=True))
        for data in prepared_datasets.values():
            record = data.record
            log.info("%s: %s %s", record.name, record.audit.format_overview(), record.rule)
            for finding in record.audit.list_findings():
                log.info("  %s", finding.summary)
        datasets = [data.sharded_dataset for data in prepared_datasets.values()]
        self.planner.auxiliary_datasets = load_auxiliary_datasets(
            self.suite_file, self.cells, datasets, self.max_workers
        )
        return [
            create_cell_plan(
                self.planner,
                cell,
                self.models[cell.id],
                prepared_datasets[cell.dataset.label, cell.split.label],
            )
            for cell in self.cells
        ]

    def _prepare_datasets(self, cells: Sequence[Cell]) -> Iterator[PreparedDataset]:
        """Yield the audited and split dataset of each of `cells`."""
        band_hz = compute_common_band_hz(self.all_cells, self.catalogue)
        files = FinishedFiles.from_suite(self.suite_file)
        prepare_path = TASKS[self.suite_file.suite.task].prepare
        with open_job_runner(self.max_workers) as run_jobs:
            if prepare_path is None:
                yield from self._prepare_labelled_clips(cells, band_hz, files, run_jobs)
                return
            window_seconds = max(cell.audio_length or 0 for cell in self.all_cells)
            for cell in cells:
                request = DatasetRequest(
                    suite_file=self.suite_file,
                    dataset=cell.dataset,
                    split=cell.split,
                    band_hz=band_hz,
                    max_window_seconds=window_seconds or 1.0,
                    run_jobs=run_jobs,
                    finished_files=files,
                )
                with self._locate_dataset_errors(cell.dataset):
                    data: PreparedDataset = resolve_name(prepare_path)(request)
                yield data

    def _prepare_labelled_clips(
        self,
        cells: Sequence[Cell],
        band_hz: tuple[float, float],
        files: FinishedFiles,
        run_jobs: JobRunner,
    ) -> Iterator[PreparedDataset]:
        settings = {cell.dataset.label: cell.dataset for cell in cells}
        datasets = {
            label: ShardedDataset(self.load_dataset(setting)) for label, setting in settings.items()
        }
        # A class without a label is reported before the clips are decoded.
        for cell in self.cells:
            classes = datasets[cell.dataset.label].dataset.classes
            if other_labels := {*self.models[cell.id].get_labels(classes)} - {*classes}:
                log.info(
                    "%s: predicting one of its %d other labels is a mistake. With a label map, it "
                    "is scored among the dataset's classes only.",
                    cell.id,
                    len(other_labels),
                )
        directories = run_jobs([dataset.scan_job for dataset in datasets.values()])
        scans = dict(zip(datasets, map(read_dataset_scan, directories), strict=True))
        for cell in cells:
            dataset, scan = datasets[cell.dataset.label], scans[cell.dataset.label]
            readable_clips = dataset.select_fingerprints(scan.readable_indices)
            yield prepare_dataset(
                dataset,
                scan,
                cell.dataset,
                cell.split,
                band_hz,
                needs_training=files.needs_training,
                trained_clips=files.find_trained_clips(readable_clips, run_jobs),
            )

    def list_input_paths(self) -> list[Path]:
        """Return every file and directory that the cells read, after downloading missing ones."""
        suite_file = self.suite_file
        files = [suite_file.path, *(weights.ensure_downloaded() for weights in self.weights)]
        for cell in self.cells:
            names = (
                name for name in (cell.model.labels, cell.model.label_map) if isinstance(name, str)
            )
            # A bundled label map is not such a file.
            files += [path for path in map(suite_file.resolve_path, names) if path.exists()]
        # The whole matrix is loaded regardless of `only`, with each plug-in's code and weights.
        model_paths = filter(None, (setting.tflite for setting in suite_file.suite.matrix.model))
        files += [path for path in map(suite_file.resolve_path, model_paths) if path.exists()]
        files += [code.snapshot.import_root for code in self.catalogue.plugin_code.values()]
        inits = (
            init
            for model in self.catalogue.models.values()
            for init in model.initialisations.values()
        )
        files += [init.weights.path for init in inits if init.weights and init.weights.directory]
        sources = list_auxiliary_sources(suite_file, self.cells)
        directories = [suite_file.resolve_path(s.key) for s in sources if not s.dataset]
        datasets = [source.read_dataset(suite_file) for source in sources if not source.dataset]
        settings = [cell.dataset for cell in self.cells] + [s.dataset for s in sources if s.dataset]
        for setting in {setting.label: setting for setting in settings}.values():
            datasets.append(self.load_dataset(setting))
            directories.append(
                suite_file.resolve_path(setting.path)
                if setting.path
                else get_storage_directory("data")
            )
        if distractors := load_distractor_dataset(suite_file):
            datasets.append(distractors)
            distractor_path = suite_file.suite.distractors and suite_file.suite.distractors.path
            directories.append(
                suite_file.resolve_path(distractor_path)
                if distractor_path
                else get_storage_directory("data")
            )
        clip_paths = {clip.path for dataset in datasets for clip in dataset.clips}
        directories += {path.parent for path in clip_paths}
        directories += {path.resolve().parent for path in clip_paths if path.is_symlink()}
        return [path for path in (*files, *directories) if path]

    def _check_models(self, scheduler: JobScheduler) -> None:
        """Validate the third-party models: plug-ins, TF Hub models and Model Maker models.

        This also adds what each plug-in reads and builds to its entry in `models`.
        """
        checks: dict[str, tuple[Job, str, ModelSetting]] = {}
        for cell in self.cells:
            try:
                self.models[cell.id].check_installation()
                if keras_model := self.models[cell.id].keras_model:
                    self.models[cell.id] = inspect_plugins(keras_model, scheduler.pools[0])
            except BadInputError as error:
                raise self._create_setting_error("model", cell.model, str(error)) from error
            student = self.models[cell.id].keras_model
            for axis, model in (("model", student), ("teacher", student and student.teacher)):
                precisions = self.suite_file.suite.matrix.precision if axis == "model" else []
                if model and (check := create_required_check_job(model, precisions or ["float32"])):
                    checks[check.key] = check, axis, getattr(cell, axis)
        check_jobs = [check for check, _, _ in checks.values()]
        messages = run_model_checks(scheduler, check_jobs)
        for (_, axis, setting), message in zip(checks.values(), messages, strict=True):
            if message:
                raise self._create_setting_error(axis, setting, message)

    def _create_setting_error(
        self, axis: str, setting: ModelSetting, message: str
    ) -> BadInputError:
        axis_settings = getattr(self.suite_file.suite.matrix, axis) or []
        key_path = ["matrix", axis, axis_settings.index(setting)]
        return self.suite_file.source.create_error(key_path, f"{setting.label}: {message}")

    @contextmanager
    def _locate_dataset_errors(self, setting: DatasetSetting) -> Iterator[None]:
        """Re-raise a `DatasetSettingError` with the position of `setting` in the suite file."""
        try:
            yield
        except DatasetSettingError as error:
            index = self.suite_file.suite.matrix.dataset.index(setting)
            raise self.suite_file.source.create_error(
                ["matrix", "dataset", index, error.key], str(error)
            ) from error
