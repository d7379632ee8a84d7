"""Decoding with a causal language model."""
