# The direction effect on real text, in about a quarter of an hour on a CPU. The Tanaka pairs, with
# a tenth as many mismatched ones mixed in, come from benchmarks/small_corpora.py:
#   llmmt run tanaka --out runs/tanaka root=corpora
langs: en-ja
data: {train: tanaka-noisy.tsv, dev: tanaka-dev.tsv, sft: tanaka-sft.tsv, sft_dev: tanaka-dev.tsv}
tests: {tanaka: tanaka-test.tsv}

filter: {encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
scratch: {vocabulary: 4000, width: 128, layers: 3}
pack: {length: 64}
pretrain: {batch_size: 16, max_steps: 3200, learning_rate: 3e-3, warmup: 0.05, eval_every: 800}
sft: {method: full, batch_size: 32, max_steps: 100, learning_rate: 5e-4, warmup: 10}

systems:
  mono: {pack: {layout: mono}}
  en-ja: {pack: {layout: en-ja}}
  ja-en: {pack: {layout: ja-en}}
baseline: mono
evaluate: {metrics: [bleu, chrf]}
samples: 2
