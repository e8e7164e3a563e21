# Six clients learn NBAC together on Flower: IID, skewed, and balanced with public clips.
name: federated
task: federated
dataset: nbac
matrix:
  model: [mn04, dw]   # a head on a frozen encoder, and a whole network
  partition: [iid, quantity, dirichlet]
  balance: [none, public, all_public]
  strategy: [fedavg, fedprox]
clients: 6
rounds: 20
local_epochs: 5
beta: 0.5
