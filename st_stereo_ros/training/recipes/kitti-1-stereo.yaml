# Starts from general, with --data naming KITTI 2015. The features that flow uses stay as they are.
objective: kitti
steps: 450
batch: 2
height: 192
width: 448
learning_rate: 0.001
decay_share: 0.8
reuse: 2
seed: 11
