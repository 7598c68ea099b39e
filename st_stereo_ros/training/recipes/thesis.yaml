# The thesis's section 4.1, for any of its models: 425 epochs of 140 KITTI 2015 scenes.
model: sts-lf2i
objective: thesis
steps: 14875
epoch_steps: 35
batch: 4
height: 168
width: 336
disparity_range: 192
optimiser: adam
learning_rate: 0.001
halvings: 30 50 300
weight_decay: 0
validation: 20
workers: 4
precision: fp32
