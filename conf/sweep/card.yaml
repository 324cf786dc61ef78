# @package _global_
# The battery itself is in encoder_probe/experiments/battery.py.
stage: card
out: outputs/card
