# Kondo et al.'s comparison on a real base model and real English-German news, sized for a CPU.
# The corpora come from benchmarks/small_corpora.py; docs/results.md has the outcome.
#   llmmt run smollm2 --out runs/smollm2 root=corpora
langs: en-de
model: HuggingFaceTB/SmolLM2-135M
data:
  train: ende-short-train.tsv
  dev: {corpus: ende-short-dev.tsv, sample: 100}
  sft: ende-short-sft.tsv
  sft_dev: {corpus: ende-short-dev.tsv, sample: 100}
tests: {newstest2014-short: ende-short-test.tsv}
filter: null # translators made these pairs

pack: {length: 256}
pretrain: {batch_size: 8, learning_rate: 1e-3, eval_every: 70} # the best rate in `screening`
sft: {method: lora, batch_size: 16, epochs: 1, learning_rate: 1e-3, eval_every: 32}

systems:
  transformer:
    kind: transformer
    data: # every pair that a language model sees
      train: [{corpus: ende-short-train.tsv}, {corpus: ende-short-sft.tsv}]
      dev: ende-short-dev.tsv
    nmt_vocabulary: {vocabulary_size: 2000}
    nmt_train: {size: tiny, batch_tokens: 1024, dropout: 0.2, eval_every: 200, patience: 5, average: 3}
    translate: {beam: 6}
  untouched: {pretrain: null, sft: null}
  sft-only: {pretrain: null}
  mono: {pack: {layout: mono}}
  en-de: {pack: {layout: en-de}}
  de-en: {pack: {layout: de-en}}
baseline: transformer
evaluate: {metrics: [chrf, bleu]}
