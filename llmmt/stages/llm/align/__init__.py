"""`llmmt align`: GRPO, CPO and DPO on a reward for translation quality."""
