# Does back-translation help a tiny Transformer with 5,000 real pairs? On the CPU.
# The corpora come from benchmarks/small_corpora.py; docs/results.md has the outcome.
#   llmmt run back-translation --out runs/back-translation root=corpora
langs: en-ja
kind: transformer
directions: ja-en
data: {train: tanaka-5k.tsv, dev: tanaka-dev.tsv}
tests: {tanaka: {corpus: tanaka-large-test.tsv}}
filter: null

nmt_vocabulary: {vocabulary_size: 4000}
nmt_train: {size: tiny, batch_tokens: 1024, dropout: 0.2, eval_every: 100, patience: 5, average: 3}
systems:
  real: {nmt_train: {dropout: 0.35}}
  reverse: {directions: en-ja}
  back-translated:
    data:
      train:
        - {corpus: tanaka-5k.tsv, weight: 2}
        - {text: tanaka-other.en, teacher: reverse, back: true}
    synthesize: {beam: 4}
    nmt_train: {dropout: 0.1, max_steps: 3000, eval_every: 200}
baseline: real
evaluate: {metrics: [bleu, chrf], beam: 4}
