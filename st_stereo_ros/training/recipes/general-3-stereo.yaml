# Starts from general-2-flow. The main stereo stage; flow stays as it is.
objective: stereo
steps: 11000
batch: 3
height: 192
width: 384
learning_rate: 0.01
decay_share: 0.8
reuse: 6
seed: 3
