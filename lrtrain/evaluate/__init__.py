"""Embedding faces, and scoring a model."""
