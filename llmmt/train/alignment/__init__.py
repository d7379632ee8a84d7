"""The batches of GRPO, CPO and DPO."""
