"""Adding tokens to a trained tokenizer, so that every old token keeps its id."""
