# Kondo et al.'s comparison with models of 1.1M parameters. docs/results.md has the outcome.
#   llmmt run small-paper-cpu --out runs/small-paper-cpu root=corpora
extends: small-paper
seeds: [1, 2, 3]
reseed: [sft]
data:
  train: small.tsv # with only a tenth of the Kyoto pairs, which are long and hard
tests: {tanaka: tanaka-test.tsv, kftt: kftt-test.tsv}

scratch: {vocabulary: 4000, width: 128, layers: 3, heads: 4}
scratch_pretrain: {batch_size: 8, max_steps: 1000, learning_rate: 3e-3, eval_every: 1000}
pack: {length: 128}
pretrain: {batch_size: 8, max_steps: 4000, learning_rate: 3e-3, eval_every: 1000}
sft: {batch_size: 32, max_steps: 100, learning_rate: 5e-4, eval_every: 50}
nmt_vocabulary: {vocabulary_size: 4000}
nmt_train: {size: tiny, batch_tokens: 512, max_steps: 4000, learning_rate: 2e-3, eval_every: 1000}
