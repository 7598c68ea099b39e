# From nothing: a first stereo network, good enough for the history parts to learn on.
objective: stereo
steps: 2200
batch: 3
height: 192
width: 384
learning_rate: 0.017
decay_share: 0.4
workers: 1
seed: 1
