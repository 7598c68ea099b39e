# Starts from general-4-flow. Trains the choice between the present estimate and history.
objective: fusion
steps: 2200
batch: 2
height: 192
width: 384
learning_rate: 0.012
decay_share: 0.8
reuse: 4
workers: 1
seed: 5
