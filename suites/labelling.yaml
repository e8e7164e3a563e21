# Assisted labelling on NBAC: questions about random clips, against those about cluster centres.
name: labelling
task: labelling
dataset: nbac
matrix:
  model: [yamnet, mn04]
  method: [random, centres]
  questions: [10, 20, 40]
neighbours: 5
min_level: -60   # dBFS
seeds: [0, 1, 2]
