"""`llmmt synthesize`: training pairs from monolingual text and a translator."""
