# The slow rows, `tiny` and a fine-tuned `mn04`, under the DCASE limits for a whole 5 s clip.
name: edge
dataset: [esc50, nbac]
matrix:
  model: [tiny, mn04]
  init: [random, distilled, audioset]
  encoder: [frozen, tuned]
precision: [float32, int8]
budgets:
  - where: {model: tiny, precision: int8}
    max_weight_bytes: 128000
    max_mmacs: 30
  - where: {model: mn04}
    max_params: 1000000
  - {where: {dataset: esc50, model: mn04, precision: float32}, min_accuracy: 0.935}
  - {where: {dataset: esc50, init: distilled, precision: int8}, min_accuracy: 0.86}
  - {where: {dataset: esc50, init: random, precision: int8}, min_accuracy: 0.80}
  - {where: {dataset: nbac, model: mn04, precision: float32}, min_accuracy: 0.94}
  - {where: {dataset: nbac, init: distilled, precision: int8}, min_accuracy: 0.89}
references:
  - where: {dataset: esc50, model: tiny, precision: float32}
    accuracy: 0.8365
    source: Micro-ACDNet, 131 k params
    protocol: the five official folds; its parent's trainer picks the epoch on the test fold
  - where: {dataset: esc50, model: mn04, precision: float32}
    accuracy: 0.865
    source: Castelló Tejera, 2023, its best (YAMNet, 3.2 M params)
    protocol: one random split that parts recordings
