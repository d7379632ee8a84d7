# What makes continual pretraining need fewer tokens? Candidates for `smollm2`, on its dev set.
# The corpora come from benchmarks/small_corpora.py; docs/results.md has the outcome.
#   llmmt run screening --out runs/screening root=corpora
langs: en-de
directions: en-de
model: HuggingFaceTB/SmolLM2-135M
data:
  train: ende-short-train.tsv
  dev: {corpus: ende-short-dev.tsv, sample: 100}
  sft: ende-short-sft.tsv
  sft_dev: {corpus: ende-short-dev.tsv, sample: 100}
tests: {dev: ende-short-dev.tsv}
filter: null

pack: {length: 256}
pretrain: {batch_size: 8, learning_rate: 1e-3, eval_every: 70}
sft: {method: lora, batch_size: 16, epochs: 1, learning_rate: 1e-3, eval_every: 32}

systems:
  paper: # one epoch: 139 updates
    grid: {pretrain.learning_rate: [2e-4, 4e-4, 1e-3, 2e-3]}
  half: {pretrain: {max_steps: 70}}
  fast: {pretrain: {max_steps: 70, optimizer: muon, schedule: wsd}}
  targets: # as many tokens as `half`, with the loss on the target side only, which `sft` gives
    pretrain: null
    data: {sft: ende-short-train.tsv}
    sft:
      prompts: {en-de: '{source}\n'}
      method: full
      batch_size: 60 # as many tokens as 8 rows
      max_steps: 70
      learning_rate: 4e-4
      schedule: cosine
      beta2: 0.95
      eval_every: 70
  targets-tuned: {start_from: targets}
baseline: paper-1e-3
evaluate: {metrics: [chrf, bleu]}
