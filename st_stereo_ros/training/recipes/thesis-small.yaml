# The thesis recipe, shrunk until a CPU can run it on generated video.
model: sts-lf2i
objective: thesis
steps: 80
epoch_steps: 20
batch: 2
height: 48
width: 96
disparity_range: 24
optimiser: adam
learning_rate: 0.001
halvings: 2 3
weight_decay: 0
scenes: 60
validation: 6
precision: fp32
