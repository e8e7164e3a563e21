# What each of the paper's augmentations adds to MobileNetV2, on one fold of ESC-10.
name: augmentation
dataset: esc10
split: {only: 5}
matrix:
  model: [mobilenet_v2]
  augmentation:
    - none
    - all
    - {without: stretch}
    - {without: pitch}
    - {without: compression}
    - {without: noise}
    - {without: masks}
    - {without: mixup}
audio_length: 3
frontend: paper
recipe: cyclic
