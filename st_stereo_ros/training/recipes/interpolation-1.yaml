# From nothing, on a GPU: dain-live at both qualities. Crops are 320x448.
model: dain-live
objective: interpolation
steps: 5150
batch: 12
height: 384
width: 512
learning_rate: 0.005
decay_share: 0.7
weight_decay: 0.03
reuse: 20
workers: 10
seed: 31
