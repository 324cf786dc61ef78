"""Asks vision-language models questions, and keeps every reply. Each benchmark builds and grades its own."""
