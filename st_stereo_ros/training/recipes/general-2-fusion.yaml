# Starts from general-1-stereo. Trains flow and selection; the stereo parts stay as they are.
objective: fusion
steps: 3600
batch: 2
height: 160
width: 384
learning_rate: 0.015
reuse: 6
seed: 2
