"""Asks vision-language models questions, and keeps every reply."""
