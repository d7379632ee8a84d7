# Kondo et al.'s comparison on 213,000 real pairs, sized by estimate for ten minutes on an H100.
# The corpora come from benchmarks/small_corpora.py; small-paper-cpu is the smaller setting.
#   llmmt run small-paper --out runs/small-paper root=corpora
langs: en-ja
data:
  train: all.tsv # Tanaka, Kyoto and Tatoeba
  dev: [{corpus: tanaka-dev.tsv}, {corpus: kftt-dev.tsv}]
  sft: [{corpus: tanaka-sft.tsv}, {corpus: kftt-tune.tsv}]
  sft_dev: [{corpus: tanaka-dev.tsv, sample: 200}, {corpus: kftt-dev.tsv, sample: 200}]
tests: {tanaka: tanaka-test.tsv, kftt: kftt-test.tsv, bsd: bsd-test.tsv}
filter: {encoder: none} # these pairs were made by translators, so the rules are enough

# One base for every language model: it has read both languages, but never side by side.
scratch: {vocabulary: 16000, width: 384, layers: 6, heads: 6}
scratch_pretrain: {batch_size: 64, epochs: 2, learning_rate: 1.5e-3, warmup: 0.05}
pack: {length: 256}
pretrain: {batch_size: 64, epochs: 3, learning_rate: 1.5e-3}
sft: {method: full, epochs: 3, learning_rate: 3e-4, warmup: 10}
nmt_vocabulary: {vocabulary_size: 16000}
nmt_train: {size: base, batch_tokens: 16384, epochs: 8, learning_rate: 1e-3, dropout: 0.1}

systems:
  transformer: {kind: transformer, translate: {beam: 6}}
  sft-only: {pretrain: null}
  mono: {pack: {layout: mono}}
  en-ja: {pack: {layout: en-ja}}
  ja-en: {pack: {layout: ja-en}}
  mix: {pack: {layout: mix}}
baseline: transformer
evaluate: {metrics: [chrf, bleu]}
