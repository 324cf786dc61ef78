"""LoRA fine-tuning of a VLM on the plates."""
