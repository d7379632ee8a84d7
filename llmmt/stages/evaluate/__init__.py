"""`llmmt evaluate`: comparing systems on a suite of test sets."""
