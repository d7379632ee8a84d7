"""Sentence pairs: reading, writing and generating them."""
