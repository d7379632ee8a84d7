"""PEFT adapters on disk: their base model, reading and writing them, and merging them."""
