"""`llmmt doctor`: checks of a machine, and of the fast paths on it."""
