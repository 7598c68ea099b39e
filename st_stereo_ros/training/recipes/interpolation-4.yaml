# Starts from interpolation-3, on a GPU: slow motions too.
model: dain-live
objective: fine-interpolation
steps: 30000
batch: 12
height: 384
width: 512
learning_rate: 0.003
decay_share: 0.5
weight_decay: 0.03
reuse: 24
workers: 14
seed: 34
