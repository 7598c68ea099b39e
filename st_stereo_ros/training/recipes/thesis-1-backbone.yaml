# From nothing, on a GPU: the LEAStereo backbone of leastereo and sts-lf2i.
model: sts-lf2i
objective: thesis-backbone
steps: 250
batch: 6
height: 192
width: 384
learning_rate: 0.02
decay_share: 0.7
reuse: 4
workers: 5
seed: 21
