# Starts from general-6-both, on a GPU. Trains every part at once, on clips of four pairs.
objective: video
steps: 2500
batch: 5
height: 256
width: 512
learning_rate: 0.004
decay_share: 0.75
weight_decay: 0.03
reuse: 10
workers: 14
seed: 7
