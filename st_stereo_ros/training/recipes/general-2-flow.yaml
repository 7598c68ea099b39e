# Starts from general-1-stereo. Trains flow alone, which is several times cheaper than fusion.
objective: flow
steps: 9000
batch: 4
height: 256
width: 448
learning_rate: 0.012
reuse: 16
seed: 2
