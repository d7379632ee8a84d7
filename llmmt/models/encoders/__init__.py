"""Sentence encoders, for the filter and for COMET."""
