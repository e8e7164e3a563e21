# The thesis's models and a frozen mn04, on the five official ESC-50 folds.
name: esc50
dataset: esc50
matrix:
  model: [cnn, dw, mobilenet_v1, yamnet, mn04]
  audio_length: [5, 2]
  init: [random, imagenet, audioset]
precision: [float32, int8]
budgets:
  - where: {model: dw, audio_length: 5}
    min_accuracy: 0.70
    max_size_bytes: 400000
  - where: {model: mobilenet_v1, audio_length: 5, init: imagenet}
    min_accuracy: 0.82
  - where: {model: yamnet, audio_length: 5}
    min_accuracy: 0.85
  - where: {model: mn04, audio_length: 5, precision: float32}
    min_accuracy: 0.935
references:
  - &thesis
    where: {model: cnn, audio_length: 5, precision: float32}
    accuracy: 0.670
    source: Castelló Tejera, 2023
    protocol: one random 56/14/30 split, in which 30% of the test clips share a recording with training
  - {<<: *thesis, where: {model: dw, audio_length: 5, precision: float32}, accuracy: 0.655}
  - {<<: *thesis, where: {model: mobilenet_v1, audio_length: 5, init: random, precision: float32}, accuracy: 0.511}
  - {<<: *thesis, where: {model: mobilenet_v1, audio_length: 5, init: imagenet, precision: float32}, accuracy: 0.847}
  - {<<: *thesis, where: {model: yamnet, audio_length: 5, precision: float32}, accuracy: 0.825}
  - where: {model: yamnet, audio_length: 5, precision: float32}
    accuracy: 0.8375
    source: HEAR leaderboard
    protocol: the five official folds, trained on three
