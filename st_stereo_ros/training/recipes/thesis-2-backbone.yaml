# Starts from thesis-1-backbone, on a GPU.
model: sts-lf2i
objective: thesis-backbone
steps: 1480
batch: 6
height: 192
width: 384
learning_rate: 0.015
decay_share: 0.7
reuse: 4
workers: 5
seed: 22
