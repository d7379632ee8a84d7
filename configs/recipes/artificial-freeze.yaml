# Tamura et al.'s third table: everything is transferred, and one component is frozen.
# Run it into the folder of `artificial`, and its pretrained models are used again.
extends: artificial
systems:
  30k: false
  100k-none: false
  100k: false
  freeze:
    grid:
      nmt_pretrain.data: [source, zipf]
      nmt_pretrain.objective: [ae, mass]
      nmt_train.freeze: [none, embeddings, encoder, cross-attention, decoder]
