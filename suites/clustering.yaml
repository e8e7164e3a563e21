# Clusters of NBAC in three frozen encoders' features, and each class in turn as an unknown sound.
name: clustering
task: clustering
dataset: nbac
matrix:
  model: [mobilenet_v1, yamnet, mn04]
  method: [scan, kmeans, spectral]
encoder: frozen
seeds: [0, 1, 2]
references:
  - where: {model: mobilenet_v1, method: scan}
    accuracy: 0.89
    source: Castelló Tejera, 2023
    protocol: probably purity, and the encoder may have been tuned with the labels
