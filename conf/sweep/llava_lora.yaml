# @package _global_
# The plates paper's experiment, sized for one A100. The paper gives no hyperparameters; these are common ones.
stage: finetune
vlm: hf:llava-hf/llava-1.5-7b-hf
out: outputs/llava_lora
device: cuda
precision: bf16
batch_size: 8
checkpoint_seconds: 60
finetune:
  epochs: 2
  batch_size: 8
  learning_rate: 0.0002
  rank: 16
