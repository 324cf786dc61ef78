"""LoRA fine-tuning on the plates, scored on held-out ones before and after."""
