"""COMET, run by llmmt or by unbabel-comet."""
