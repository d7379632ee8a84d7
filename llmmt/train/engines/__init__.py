"""Engines own the optimizer and gradient accumulation: plain PyTorch, or DeepSpeed."""
