# Starts from general-7-video, on a GPU: more of the same.
objective: video
steps: 2460
batch: 5
height: 256
width: 512
learning_rate: 0.003
decay_share: 0.55
weight_decay: 0.03
reuse: 12
workers: 14
seed: 8
