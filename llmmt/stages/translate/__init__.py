"""`llmmt translate`, and the `Translator` class."""
