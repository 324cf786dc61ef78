"""The settings that every stage has, and those of every stage on encoders or on VLMs."""
