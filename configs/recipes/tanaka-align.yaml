# Does GRPO beat its starting model, and as many further updates of fine-tuning? A small model is
# pretrained on Tanaka pairs, and fine-tuned and aligned on Tatoeba's. The corpora come from
# benchmarks/small_corpora.py:
#   llmmt run tanaka-align --out runs/tanaka-align root=corpora
langs: en-ja
directions: ja-en
data: {train: tanaka-train.tsv, dev: tanaka-dev.tsv, sft: tatoeba-train.tsv, sft_dev: tatoeba-dev.tsv}
tests: {tatoeba: tatoeba-test.tsv, tanaka: tanaka-large-test.tsv}

filter: null
scratch: {vocabulary: 4000, width: 128, layers: 3}
pack: {layout: ja-en, length: 64}
pretrain: {batch_size: 16, max_steps: 3200, learning_rate: 3e-3, warmup: 0.05, eval_every: 800, optimizer: muon, schedule: wsd}
sft:
  method: full
  prompts: {ja-en: '{source}\n'}
  batch_size: 32
  max_steps: 400
  learning_rate: 2e-3
  warmup: 0.03
  schedule: cosine
  eval_every: 200

systems:
  tuned: {}
  more-sft:
    start_from: tuned
    sft: {max_steps: 400, learning_rate: 1e-4, schedule: wsd, eval_every: 50, select: chrf++, dev_metrics: bleu, dev_sample: 1000}
  grpo:
    align:
      method: grpo
      tune: full
      reward: llmmt.metrics.rewards.concise:chrf
      temperature: 0.7
      max_steps: 400
      learning_rate: 2e-4
      epsilon: 1e-4
      eval_every: 50
      select: chrf++
      dev_metrics: bleu
      dev_sample: 1000
baseline: more-sft
evaluate: {metrics: [chrf++, bleu]}
