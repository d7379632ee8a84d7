"""Search: from prompts to translations."""
