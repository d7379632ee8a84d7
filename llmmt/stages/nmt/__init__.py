"""Stages that make the encoder-decoder Transformer."""
