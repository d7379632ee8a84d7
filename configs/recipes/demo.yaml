# Every stage in a few minutes on a CPU: a generated toy corpus, and a model made from scratch.
langs: en-ja
generated_corpus: true
data: {train: train.tsv, dev: dev.tsv, sft: sft.tsv, sft_dev: dev.tsv}
tests: {generated: test.tsv}

filter: {encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
scratch: {vocabulary: 800, width: 96, layers: 2}
pack: {length: 64}
pretrain: {batch_size: 16, max_steps: 1200, learning_rate: 3e-3, warmup: 0.05, eval_every: 300}
sft: {method: full, batch_size: 32, max_steps: 100, learning_rate: 5e-4, warmup: 10}

systems:
  mono: {pack: {layout: mono}} # the control: the same sentences, never side by side
  en-ja: {pack: {layout: en-ja}}
  ja-en: {pack: {layout: ja-en}}
baseline: mono
evaluate: {metrics: [bleu, chrf]}
samples: 2
