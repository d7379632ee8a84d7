"""Stages that plan, pretrain and fine-tune a causal language model."""
