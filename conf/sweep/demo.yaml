# @package _global_
stage: robustness
encoder: ["timm:resnet18.a1_in1k", "hf:facebook/dinov2-small", "baseline:cielab"]
protocol:
  chromas: [20]
robustness:
  scenes: [flat, disc]
discrimination:
  variations: [place]
  hues: [0]
  directions: 4
  views: 6
out: outputs/demo
