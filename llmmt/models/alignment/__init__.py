"""Per-token log-probabilities, and the losses of GRPO, CPO and DPO."""
