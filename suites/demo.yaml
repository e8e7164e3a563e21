# A first run with no download: generated sounds, two small models, short training.
name: demo
dataset: synthetic
split: {kind: folds, count: 2}
matrix:
  model: [cnn, dw]
  audio_length: [2, 1]
recipe: {name: fast, epochs: 30, batch_size: 16}
budgets:
  - where: {model: dw}
    max_size_bytes: 400000
