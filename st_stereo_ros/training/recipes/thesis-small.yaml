# The thesis recipe, shrunk until a CPU can run it on generated video.
model: sts-lf2i
objective: thesis
steps: 12
epoch_steps: 6
batch: 1
height: 48
width: 96
disparity_range: 24
optimiser: adam
learning_rate: 0.0003
halvings: 1
weight_decay: 0
scenes: 18
validation: 2
precision: fp32
