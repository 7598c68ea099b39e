# Starts from interpolation-1, on a GPU: the fine stages too.
model: dain-live
objective: fine-interpolation
steps: 15500
batch: 12
height: 384
width: 512
learning_rate: 0.004
decay_share: 0.4
weight_decay: 0.03
reuse: 24
workers: 14
seed: 32
