# TFLite Model Maker beside our own YAMNet, on ESC-50. Run it with --container.
name: model_maker
dataset: esc50
matrix:
  model: [yamnet, yamnet_model_maker]
references:
  - where: {model: yamnet_model_maker}
    accuracy: 0.865
    source: Castelló Tejera, 2023
    protocol: one random 80/20 split that parts recordings, scored by frame, with one augmented copy
