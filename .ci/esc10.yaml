# The project's own gate. A frozen encoder is steady across processors.
name: ci
dataset: esc10
matrix:
  model: [yamnet]
budgets:
  - min_accuracy: 0.90
    max_size_bytes: 14000000
