# Does auto-encoding Zipf-distributed ids help a tiny Transformer with 5,000 real pairs? On the CPU.
# The corpora come from benchmarks/small_corpora.py; docs/results.md has the outcome.
#   llmmt run small-artificial --out runs/small-artificial root=corpora
langs: en-ja
kind: transformer
directions: ja-en
seeds: [1, 2, 3]
data: {train: {corpus: tanaka-train.tsv, sample: 5000}, dev: tanaka-dev.tsv}
tests: {tanaka: {corpus: tanaka-test.tsv}}
filter: null

nmt_vocabulary: {vocabulary_size: 2000}
nmt_train: {size: tiny, batch_tokens: 512, max_steps: 1500, dropout: 0.2, eval_every: 100, patience: 4}
systems:
  none: {}
  zipf-ae:
    nmt_pretrain: {size: tiny, data: zipf, objective: ae, row_length: 16, batch_tokens: 1024, max_steps: 800}
baseline: none
evaluate: {metrics: [bleu, chrf], beam: 4}
