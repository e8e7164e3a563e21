# A model of your own beside one of bench's. This suite runs the code in my_models.py.
name: own_model
dataset: synthetic
split: {count: 2}
matrix:
  model: [my_models.py:build, dw]
  audio_length: 1
recipe: {epochs: 30, batch_size: 16}
