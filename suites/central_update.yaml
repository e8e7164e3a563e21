# Participants send labelled embeddings of NBAC, with a class that the server's head does not know.
name: central_update
task: central_update
dataset: nbac
matrix:
  model: [yamnet, mn04]
  new_class: [snoring, train]
  clips_sent: [1, 2, 5, 10, 15]
seeds: [0, 1, 2]
