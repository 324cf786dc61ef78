"""Embeddings for use outside a study, and the colour head that `embed` and stage=search share."""
