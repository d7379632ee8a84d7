"""From text to token ids: tokenizers, prompts, packed rows and fine-tuning examples."""
