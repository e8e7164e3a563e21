# The thesis's table for ESC-50, under its own split and recipe. The split leaks.
name: thesis_esc50
dataset: esc50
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
    accuracy: 0.825
    source: Castelló Tejera, 2023
    protocol: one run on a random split of its own
  - <<: *clip
    where: {head: native}
    accuracy: 0.865
    protocol: Model Maker on a random 80/20 split
  - {<<: *clip, where: {audio_length: 5, model: cnn, frontend: external}, accuracy: 0.635}
  - {<<: *clip, where: {audio_length: 5, model: dw, frontend: external}, accuracy: 0.695}
  - {<<: *clip, where: {audio_length: 5, model: cnn, frontend: compact}, accuracy: 0.670}
  - {<<: *clip, where: {audio_length: 5, model: dw, frontend: compact}, accuracy: 0.655}
  - {<<: *clip, where: {audio_length: 5, init: random, model: mobilenet_v1}, accuracy: 0.511}
  - {<<: *clip, where: {audio_length: 5, init: imagenet}, accuracy: 0.847}
  - &window
    <<: *clip
    measure: window_accuracy
    where: {audio_length: 2, model: cnn, frontend: external}
    accuracy: 0.610
  - {<<: *window, where: {audio_length: 2, model: dw, frontend: external}, accuracy: 0.570}
  - {<<: *window, where: {audio_length: 2, model: cnn, frontend: compact}, accuracy: 0.569}
  - {<<: *window, where: {audio_length: 2, model: dw, frontend: compact}, accuracy: 0.581}
  - {<<: *window, where: {audio_length: 2, init: random, model: mobilenet_v1}, accuracy: 0.544}
  - {<<: *window, where: {audio_length: 2, init: imagenet}, accuracy: 0.637}
