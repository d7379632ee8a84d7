# For a corpus of your own. `llmmt init` writes a filled-in copy; or override its first settings:
#   llmmt run own --out DIR langs=en-de model=MODEL data.train=FILE tests.test=FILE
langs: en-ja
model: sbintuitions/sarashina2.2-0.5b
gpus: 1 # with more, filtering and training run under DeepSpeed

data:
  # One file, two aligned files as [a.en, a.ja], or a public set's name (`llmmt data list`).
  train: train.tsv
  # Fine-tuning wants few pairs, but good ones: name clean ones if you have them.
  sft: {corpus: kept, sample: 15000}
  # With no `dev` and `sft_dev`, a few rows and pairs are held out.

# Training pairs that share a side with a test set are removed.
tests:
  test: test.tsv

# Rules, then a cosine band that is derived from your data. `filter: null` skips both.
filter:
  encoder: sentence-transformers/LaBSE

pack:
  length: 2048

# `llmmt pretrain --help` and `llmmt sft --help` list every setting.
pretrain:
  batch_size: 32 # rows in an update, over all GPUs
sft:
  method: lora

systems:
  untouched: {pretrain: null, sft: null} # the model that you start from
  sft-only: {pretrain: null}
  mix: {pack: {layout: mix}} # half of the pairs in each order, which helps both directions
  # other: {kind: given, given: MODEL_OR_FOLDER_OF_OUTPUTS} # any outside system
baseline: untouched

evaluate:
  metrics: [comet, bleu, chrf]
samples: 2
