import csv
from pathlib import Path

import pytest

from bench.data.label_map import read_label_map
from bench.errors import BadInputError

LABELS = ["Vehicle", "Train", "Railroad car, train wagon", "Rain", "Drip"]


@pytest.fixture
def assign_classes(tmp_path):
    def assign_classes(file_name, text):
        (tmp_path / file_name).write_text(text)
        return read_label_map(tmp_path / file_name).assign_classes(LABELS, ["rain", "tram"])

    return assign_classes


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("m.yaml", 'tram: [train, "Railroad car, train wagon"]\nbus: [Vehicle]'),
        ("m.yml", 'Train: Tram\n"Railroad car, train wagon": tram\nRain: rain'),
        (
            "m.json",
            '{"tram": ["Train", "Railroad car, train wagon"], "train": ["Vehicle"]}',
        ),
        ("m.csv", 'label,class\nTrain,tram\n"Railroad car, train wagon",tram\nDrip,\n'),
        ("m.csv", "My map\n\nClass;Display name\ntram;Train\n\ntram;Railroad car, train wagon\n"),
    ],
)
def test_every_form_of_a_map_gives_the_same_classes(assign_classes, file_name, text):
    assert assign_classes(file_name, text) == [-1, 1, 1, 0, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "rain: [Rain]\ntram: [Trian]",
            'm.yaml:2: the model has no label "Trian". Did you mean "Train"',
        ),
        ("tram: [Railroad car, train wagon]", 'Did you mean "Railroad car, train wagon"'),
        (
            "tram: [Train]\nrain: [train]",
            'm.yaml:2: the label "train" maps to both "tram" and "rain"',
        ),
        (
            "tram: [Train]\nrian: [Drip]",
            'm.yaml:2: the dataset has no class "rian". Did you mean "rain"',
        ),
        ("rain: [Rain]\nrain.: [Drip]", 'm.yaml:2: the dataset has no class "rain."'),
        ("tram: [Vehicle_with_a_drip]", 'Did you mean "Vehicle" or "Drip"'),
        ("tram: {Train: 1}", "m.yaml:1: expected a list"),
        ("[Train]", "m.yaml:1: a label map must have"),
    ],
)
def test_invalid_map_is_reported_with_its_line(assign_classes, text, message):
    with pytest.raises(BadInputError, match=message):
        assign_classes("m.yaml", text)


def test_bundled_maps_cover_their_datasets_with_yamnet_labels(require_dataset, require_weights):
    def read_column(path, name):
        return [row[name] for row in csv.DictReader(path.read_text().splitlines())]

    labels = read_column(require_weights("yamnet-hub/assets/yamnet_class_map.csv"), "display_name")
    classes_by_map = {
        "audioset-esc50": sorted(
            {*read_column(require_dataset("esc50/meta/esc50.csv"), "category")}
        ),
        "audioset-nbac": [path.name for path in require_dataset("nbac/audio").iterdir()],
    }
    for name, classes in classes_by_map.items():
        indices = read_label_map(Path(name)).assign_classes(labels, classes)
        assert set(indices) == {-1, *range(len(classes))}
