# Starts from general-5-fusion, on a GPU. The deep stages start from nothing.
objective: both-stereo
steps: 14500
batch: 16
height: 256
width: 512
learning_rate: 0.008
decay_share: 0.5
weight_decay: 0.04
reuse: 10
workers: 14
seed: 6
