"""Continuous batching for any model: scheduling, steps, CUDA graphs and their check."""
