# Starts from thesis-2-backbone: the flow network of sts-lf2i.
model: sts-lf2i
objective: thesis-flow
steps: 2000
batch: 4
height: 256
width: 448
learning_rate: 0.012
reuse: 16
seed: 23
