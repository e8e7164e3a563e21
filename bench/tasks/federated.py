"""Federated learning on each fold's training clips, with centralised and local-only baselines."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
import pandas as pd

from bench.data.index_groups import Indices
from bench.data.splits import Fold
from bench.errors import format_missing_extra
from bench.federated import partitioning
from bench.planning import cost_estimates
from bench.planning.model_backend import ModelJobs
from bench.planning.planner import select_labelled_clips
from bench.results.schema import Row, RowResult
from bench.stages.federated_training import FederatedTrainJob, LocalTrainJob
from bench.stages.job import Job
from bench.tasks.classification import ClassificationPlan, Trial
from bench.tasks.plan import JobOutputs, Plan, read_job_json
from bench.tasks.study import StudyPlanner
from bench.training.recipes import resolve_federated_recipe

MAX_CLIENTS = 1000
# `rounds_to_95` is the first round to reach this fraction of the centralised accuracy.
TARGET_ACCURACY_FRACTION = 0.95


@dataclass(frozen=True)
class ClientPartition:
    """One trial's clients, and the two baselines that are trained on the same clips."""

    client_names: list[str]
    # Clip counts with shape `[clients, classes]`, without and with the added public clips.
    private_class_counts: Indices
    total_class_counts: Indices
    centralised_job: LocalTrainJob
    local_job: LocalTrainJob


@dataclass(frozen=True)
class FederatedPlan(ClassificationPlan):
    partitions: list[ClientPartition]

    @property
    def jobs(self) -> list[Job]:
        return [
            *super().jobs,
            *(
                job
                for partition in self.partitions
                for job in (partition.centralised_job, partition.local_job)
            ),
        ]

    @property
    def training_jobs(self) -> list[Job]:
        """Excludes the baselines, so that a single federated job gets all cores for its clients."""
        return [trial.train_job for trial in self.trials if trial.train_job]

    def read_training_curves(self, outputs: JobOutputs) -> list[dict[str, list[float]]]:
        return []

    def build_row_result(self, pending_row: Row, outputs: JobOutputs) -> RowResult:
        row_result = super().build_row_result(pending_row, outputs)
        assert row_result.details
        assert row_result.predictions is not None
        round_records = pd.concat(
            pd.DataFrame(read_job_json(outputs, job, "history.json")) for job in self.training_jobs
        )
        history = round_records.groupby("round", as_index=False).mean().round(4)
        centralised_histories = [
            read_job_json(outputs, partition.centralised_job, "histories.json")[0]
            for partition in self.partitions
        ]
        centralised_history = (
            pd.concat(map(pd.DataFrame, centralised_histories)).groupby(level=0).mean().round(4)
        )
        local_accuracies = [
            [evaluations[-1]["accuracy"] if evaluations else None for evaluations in histories]
            for histories in (
                read_job_json(outputs, partition.local_job, "histories.json")
                for partition in self.partitions
            )
        ]
        tables = row_result.predictions.groupby(["seed", "fold"])
        client_accuracies = [
            self._compute_client_accuracies(
                tables.get_group((trial.seed, trial.fold.name)), partition.private_class_counts
            )
            for trial, partition in zip(self.trials, self.partitions, strict=True)
        ]
        centralised_accuracy = float(centralised_history["accuracy"].iloc[-1])
        rounds_at_target = history["round"][
            history["accuracy"] >= TARGET_ACCURACY_FRACTION * centralised_accuracy
        ]
        metrics = {
            "history": [
                {key: float(value) for key, value in entry.items() if pd.notna(value)}
                for entry in history.to_dict("records")
            ],
            "centralised_accuracy": centralised_accuracy,
            "alone_accuracy": float(
                np.mean([np.mean(_drop_missing_values(values)) for values in local_accuracies])
            ),
            "worst_client_accuracy": float(
                np.mean([min(_drop_missing_values(values)) for values in client_accuracies])
            ),
            "rounds_to_95": int(rounds_at_target.iloc[0]) if len(rounds_at_target) else None,
            "bytes_sent": round(history["bytes"].sum()),
            "left_out": int(round_records["left_out"].sum()),
        }
        first_partition = self.partitions[0]
        row_result.details.study = {
            "centralised": centralised_history.to_dict("list"),
            "clients": {
                "names": first_partition.client_names,
                "own": first_partition.private_class_counts.tolist(),
                "held": first_partition.total_class_counts.tolist(),
            },
            "alone": local_accuracies[0],
            "served": client_accuracies[0],
        }
        return replace(row_result, row=row_result.row.model_copy(update=metrics))

    def _compute_client_accuracies(
        self, table: pd.DataFrame, class_counts: Indices
    ) -> list[float | None]:
        """Return the mean per-class test recall, weighted by each client's `class_counts` row."""
        recall_by_label = (table["label"] == table["predicted"]).groupby(table["label"]).mean()
        recalls = recall_by_label.reindex(self.data.dataset.classes).to_numpy()
        client_weights = class_counts[:, ~np.isnan(recalls)]
        return [
            float(weights @ recalls[~np.isnan(recalls)] / weights.sum()) if weights.any() else None
            for weights in client_weights
        ]


def _drop_missing_values(values: list[float | None]) -> list[float]:
    """Return the `values` that are not None, or `[0.0]` if all are None."""
    return [value for value in values if value is not None] or [0.0]


def create_federated_plan(study: StudyPlanner) -> Plan:
    planner, data, model, settings = study.planner, study.data, study.model, study.cell.study
    if find_spec("flwr") is None:
        message = format_missing_extra("federated suites need Flower", "federated")
        raise planner.suite_file.source.create_error(["task"], message)
    assert study.cell.recipe
    if study.cell.recipe.epochs:
        raise study.create_setting_error(
            "recipe", "set `rounds` and `local_epochs` instead of `epochs`"
        )
    local_epochs = settings["local_epochs"]
    windows_per_clip = planner.get_mean_window_count(model, data)
    config = resolve_federated_recipe(
        study.cell.recipe, model, settings["rounds"] * local_epochs, planner.balances_classes
    )
    trials, partitions = [], []
    for seed, fold in study.trials:
        client_names, private_indices, client_indices, public_indices = _partition_fold(
            study, fold, seed
        )
        training_indices = np.unique(np.concatenate(client_indices))
        local_job = planner.build_train_job(
            model,
            data.sharded_dataset,
            config=config,
            seed=seed,
            training_clips=select_labelled_clips(data, training_indices),
            validation_clips=select_labelled_clips(data, fold.test),
            windows_per_clip=windows_per_clip,
        ).convert_to(
            LocalTrainJob,
            client_indices=tuple(
                np.searchsorted(training_indices, indices) for indices in client_indices
            ),
            local_epochs=local_epochs,
            estimated_seconds=cost_estimates.estimate_training_seconds(
                model, config, sum(map(len, client_indices)), windows_per_clip
            ),
        )
        train_job = planner.intern_job(
            local_job.convert_to(
                FederatedTrainJob,
                training_config=replace(config, proximal_mu=settings["mu"]),
                client_fraction=settings["client_share"],
                dropout=settings["dropout"],
            )
        )
        # int8 activation ranges are estimated from clips that a single party holds.
        representative_clips = data.shard_indices[
            public_indices if len(public_indices) else max(private_indices, key=len)
        ]
        export_job = planner.create_export_job(
            model,
            precision=study.cell.precision,
            data=data,
            train_job=train_job,
            clip_indices=representative_clips,
            seed=seed,
        )
        inference_job = planner.create_inference_job(
            model, ModelJobs(export_job, train_job, config), data, fold.test
        )
        trials.append(Trial(seed, fold, inference_job, train_job))
        local_job = planner.intern_job(local_job)
        centralised_job = planner.intern_job(
            replace(local_job, client_indices=(np.arange(len(training_indices)),))
        )
        private_class_counts, total_class_counts = (
            np.array(
                [
                    np.bincount(study.labels[indices], minlength=len(study.class_names))
                    for indices in indices_by_client
                ]
            )
            for indices_by_client in (private_indices, client_indices)
        )
        partitions.append(
            ClientPartition(
                client_names, private_class_counts, total_class_counts, centralised_job, local_job
            )
        )
    return FederatedPlan(
        study.cell, data, model.window_seconds, trials, windows_per_clip, config, partitions
    )


def _partition_fold(
    study: StudyPlanner, fold: Fold, seed: int
) -> tuple[list[str], list[Indices], list[Indices], Indices]:
    """Partition `fold.train` among the clients.

    Returns the client names, each client's private clips, each client's clips including the added
    public ones, and all public clips. Clips are indices into `study.data.dataset`.
    """
    settings, labels = study.cell.study, study.labels[fold.train]
    partition, balance = settings["partition"], settings["balance"]
    rng = np.random.default_rng(seed)
    # As in the thesis, only IID partitioning without balancing reserves no public clips.
    public_fraction = 0 if (partition, balance) == ("iid", "none") else settings["public_share"]
    public_indices, private_pool = partitioning.split_public_clips(labels, public_fraction, rng)
    if balance != "none" and not len(public_indices):
        raise study.create_setting_error(
            "public_share", f"{public_fraction:g} leaves fold {fold.name} with no public clips"
        )
    if partition == "group":
        groups = [study.data.dataset.clips[index].group for index in fold.train]
        indices_by_name = partitioning.partition_by_group(groups, private_pool)
        if None in groups or len(indices_by_name) > MAX_CLIENTS:
            reason = "names no groups" if None in groups else f"has over {MAX_CLIENTS:,} groups"
            hint = "Name each clip's participant in a `group` column, or with `group_by`."
            raise study.create_setting_error(
                "partition", f"{study.data.dataset.name} {reason}. {hint}"
            )
    else:
        reason = (
            f"a fold has {len(private_pool)} clips to partition, and at most {MAX_CLIENTS:,} "
            "clients are supported"
        )
        client_count = study.get_bounded_setting(
            "clients", min(len(private_pool), MAX_CLIENTS), reason
        )
        subsets = partitioning.partition_clips(
            partition, labels, private_pool, client_count, settings["alpha"], rng
        )
        indices_by_name = {f"client {number}": indices for number, indices in enumerate(subsets, 1)}
    private_indices = client_indices = list(indices_by_name.values())
    if balance == "public":
        client_indices = [
            partitioning.add_public_clips(labels, indices, public_indices, settings["beta"])
            for indices in private_indices
        ]
    elif balance == "all_public":
        client_indices = [np.concatenate([indices, public_indices]) for indices in private_indices]
    private_indices, client_indices = (
        [np.sort(fold.train[indices]) for indices in indices_by_client]
        for indices_by_client in (private_indices, client_indices)
    )
    return list(indices_by_name), private_indices, client_indices, fold.train[public_indices]
