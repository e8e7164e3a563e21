# Night-time bedroom sounds. NBAC has no recording ids, so its folds are contiguous blocks.
name: nbac
dataset: nbac
matrix:
  model: [cnn, dw, yamnet, mn04]
  audio_length: [5]
precision: [float32, int8]
references:
  - &thesis
    where: {model: cnn, precision: float32}
    accuracy: 0.866
    source: Castelló Tejera, 2023
    protocol: 12 of the 13 classes, on one random 56/14/30 split that parts neighbouring cuts
  - {<<: *thesis, where: {model: dw, precision: float32}, accuracy: 0.824}
  - {<<: *thesis, where: {model: yamnet, precision: float32}, accuracy: 0.949}
