"""Encoders against measured human judgements of colour difference."""
