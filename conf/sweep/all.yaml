# @package _global_
encoder: [baselines, roster]
solver: exact
out: outputs/all
