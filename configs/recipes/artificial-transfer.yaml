# Tamura et al.'s second table: each of the 16 subsets of the components is transferred.
# Run it into the folder of `artificial`, and its pretrained models are used again.
extends: artificial
systems:
  30k: false
  100k-none: false
  100k: false
  # The empty subset is 30k-none, the baseline.
  transfer:
    grid:
      nmt_pretrain.data: [source, zipf]
      nmt_pretrain.objective: [ae, mass]
      nmt_train.transfer:
        - [embeddings]
        - [encoder]
        - [cross-attention]
        - [decoder]
        - [embeddings, encoder]
        - [embeddings, cross-attention]
        - [embeddings, decoder]
        - [encoder, cross-attention]
        - [encoder, decoder]
        - [cross-attention, decoder]
        - [embeddings, encoder, cross-attention]
        - [embeddings, encoder, decoder]
        - [embeddings, cross-attention, decoder]
        - [encoder, cross-attention, decoder]
        - all
