# Starts from general-3-stereo. Fits flow to the features as that stage left them.
objective: flow
steps: 2600
batch: 4
height: 256
width: 448
learning_rate: 0.006
decay_share: 0.9
reuse: 10
workers: 1
seed: 4
