# Rows of the esc50 and nbac suites on the thesis's random split, to show what its leak adds.
name: random_split
dataset: [esc50, nbac]
split: thesis
matrix:
  model: [dw, yamnet, mn04]
