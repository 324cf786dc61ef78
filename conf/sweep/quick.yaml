# @package _global_
encoder: [baselines, "timm:resnet18.a1_in1k", "hf:facebook/dinov2-small"]
out: outputs/quick
