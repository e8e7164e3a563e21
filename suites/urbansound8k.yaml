# The paper's three experiments on UrbanSound8K's ten folds. Its own test: --set split.only=10
name: urbansound8k
dataset: urbansound8k
matrix:
  model: [mobilenet_v2, xception, densenet169]
audio_length: 3
frontend: paper
recipe: cyclic   # with each model's published rates and augmentations
references:
  - &paper
    where: {dataset: urbansound8k, model: xception}
    accuracy: 0.81
    source: Chhikara, Transfer Learning Models Based Environment Audio Classification
    protocol: apparently fold 10 alone, on one fixed crop of each clip
  - {<<: *paper, where: {dataset: urbansound8k, model: mobilenet_v2}, accuracy: 0.733}
  - {<<: *paper, where: {dataset: urbansound8k, model: densenet169}, accuracy: 0.759}
