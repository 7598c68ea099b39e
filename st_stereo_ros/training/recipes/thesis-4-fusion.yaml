# Starts from thesis-3-flow: the auto-encoder of sts-lf2i.
model: sts-lf2i
objective: thesis-fusion
steps: 100
batch: 1
height: 96
width: 192
learning_rate: 0.002
decay_share: 1
seed: 24
