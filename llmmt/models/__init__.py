"""Loading, saving and speeding up Hugging Face models."""
