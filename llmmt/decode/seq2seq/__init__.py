"""Decoding with an encoder-decoder."""
