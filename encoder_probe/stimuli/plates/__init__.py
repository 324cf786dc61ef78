"""An Ishihara-style colour vision test for VLMs. A reconstruction: the paper gives no palettes or prompts."""
