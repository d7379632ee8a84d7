"""`llmmt sft`: supervised fine-tuning."""
