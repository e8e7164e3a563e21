# The thesis's table for NBAC, under its own split and recipe. The split leaks.
name: thesis_nbac
dataset:
  name: nbac
  classes:   # all but `train`
    [bed movement, coughing, dog bark, loud breathing, rain, silence, siren, sneezing, snoring,
     talking, traffic, wind]
split: thesis
recipe: thesis
matrix:
  model: [cnn, dw, mobilenet_v1, yamnet]
  audio_length: [5, 2]
  init: [random, imagenet, audioset]
  frontend: [external, compact]
  head: [embeddings, native]
exclude:
  - {model: mobilenet_v1, frontend: external}
  - {model: yamnet, audio_length: 2}
references:
  - &clip
    where: {head: embeddings}
    accuracy: 0.949
    source: Castelló Tejera, 2023
    protocol: one run on a random split of its own
  - <<: *clip
    where: {head: native}
    accuracy: 0.925
    protocol: Model Maker on a random 80/20 split, apparently of 10 classes
  - {<<: *clip, where: {audio_length: 5, model: cnn, frontend: external}, accuracy: 0.755}
  - {<<: *clip, where: {audio_length: 5, model: dw, frontend: external}, accuracy: 0.866}
  - {<<: *clip, where: {audio_length: 5, model: cnn, frontend: compact}, accuracy: 0.866}
  - {<<: *clip, where: {audio_length: 5, model: dw, frontend: compact}, accuracy: 0.824}
  - {<<: *clip, where: {audio_length: 5, init: random, model: mobilenet_v1}, accuracy: 0.653}
  - {<<: *clip, where: {audio_length: 5, init: imagenet}, accuracy: 0.912}
  - &window
    <<: *clip
    measure: window_accuracy
    where: {audio_length: 2, model: cnn, frontend: external}
    accuracy: 0.769
  - {<<: *window, where: {audio_length: 2, model: dw, frontend: external}, accuracy: 0.814}
  - {<<: *window, where: {audio_length: 2, model: cnn, frontend: compact}, accuracy: 0.763}
  - {<<: *window, where: {audio_length: 2, model: dw, frontend: compact}, accuracy: 0.794}
  - {<<: *window, where: {audio_length: 2, init: random, model: mobilenet_v1}, accuracy: 0.796}
  - {<<: *window, where: {audio_length: 2, init: imagenet}, accuracy: 0.840}
