# Starts from interpolation-2, on a GPU: more of the same.
model: dain-live
objective: fine-interpolation
steps: 5900
batch: 12
height: 384
width: 512
learning_rate: 0.003
decay_share: 0.5
weight_decay: 0.03
reuse: 24
workers: 14
seed: 33
