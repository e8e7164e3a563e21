# The project's own gate where there is no real data.
name: ci
dataset: synthetic
split: {kind: folds, count: 2}
matrix:
  model: [cnn]
  audio_length: [1]
recipe: {name: fast, epochs: 40}
budgets:
  - min_accuracy: 0.50
    max_size_bytes: 700000
