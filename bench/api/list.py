from bench.data.dataset_registry import DATASET_REGISTRY
from bench.models.plugins import list_installed_plugins
from bench.models.registry import MODELS
from bench.suite.load import list_bundled_suites

RegistryTables = dict[str, list[dict[str, str]]]


def list() -> RegistryTables:
    """Return the `models`, `datasets`, `recipes` and bundled `suites`, each as table rows."""
    dataset_rows = [
        (
            name,
            "here" if dataset.find_directory() else "to download",
            dataset.source.licence,
            dataset.summary,
        )
        for name, dataset in DATASET_REGISTRY.items()
    ]
    dataset_rows.append(("synthetic", "generated", "Apache-2.0", "Tones in noise, from a seed"))
    return {
        "models": [
            {
                "model": name,
                "inits (default last)": ", ".join(model_spec.inits),
                "summary": model_spec.summary,
            }
            for name, model_spec in MODELS.items()
        ]
        + [
            {
                "model": name,
                "inits (default last)": "distilled, random",
                "summary": f"From {target}",
            }
            for name, target in list_installed_plugins().items()
            if name not in MODELS
        ],
        "datasets": [
            dict(zip(("dataset", "files", "licence", "summary"), row, strict=True))
            for row in dataset_rows
        ],
        "recipes": [
            {"recipe": "fast", "summary": "The default: a short annealed schedule"},
            {"recipe": "thesis", "summary": "The thesis's: Adam for 50 epochs"},
            {"recipe": "cyclic", "summary": "The paper's: AdamW, a triangular rate, augmentation"},
        ],
        "suites": [
            {"suite": name, "summary": path.read_text("utf-8").partition("\n")[0].lstrip("# ")}
            for name, path in list_bundled_suites().items()
        ],
    }
