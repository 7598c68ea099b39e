# Starts from interpolation-3, on a CPU: the last stages of `fast`, with slow motions too.
model: dain-live
objective: fast-interpolation
steps: 6000
batch: 4
height: 256
width: 320
learning_rate: 0.002
decay_share: 0.9
reuse: 8
seed: 34
