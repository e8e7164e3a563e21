# Accuracy against the training clips of each class, on ESC-50 and NBAC.
name: sample_size
task: sample_size
dataset: [esc50, nbac]
# The test clips are those of fold 5, which no choice of a recipe saw.
split: {only: 5}
matrix:
  model: [dw, mobilenet_v1, yamnet, mn04]
  clips_per_class: [6, 12, 20, 32]
seeds: [0, 1]
references:
  - &thesis
    where: {dataset: esc50, model: mobilenet_v1, clips_per_class: 6}
    accuracy: 0.62
    source: Castelló Tejera, 2023, read from a plot
    protocol: one random split, with the backbone carried over from size to size
  - {<<: *thesis, where: {dataset: nbac, model: dw, clips_per_class: 6}, accuracy: 0.08}
