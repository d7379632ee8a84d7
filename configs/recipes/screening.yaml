# What makes continual pretraining need fewer tokens? One change at a time, on the dev set.
# The corpora come from benchmarks/small_corpora.py; docs/results.md has the outcome.
#   llmmt run screening --out runs/screening root=corpora
langs: en-ja
data: {train: tanaka-noisy.tsv, dev: tanaka-dev.tsv, sft: tanaka-sft.tsv, sft_dev: tanaka-dev.tsv}
tests: {dev: tanaka-dev.tsv}
filter: {encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}

# A base that knows both languages but has seen no translation, with rinna's dropout.
scratch: {vocabulary: 4000, width: 128, layers: 3, dropout: 0.1}
scratch_pretrain: {batch_size: 16, max_steps: 1000, learning_rate: 3e-3, warmup: 0.05, eval_every: 500}

# The paper's recipe, with its 3,500 updates kept and the batch scaled down, at half its length.
pack: {layout: mix, length: 64}
pretrain: {batch_size: 16, max_steps: 1750, learning_rate: 3e-3, eval_every: 875}
sft: {method: full, batch_size: 32, max_steps: 100, learning_rate: 5e-4, warmup: 10, eval_every: 50}

systems:
  half: {}
  tags: {pack: {template: '<2{target_code}>{source}\n{target}'}}
  tags-and-prompts:
    pack: {template: '<2{target_code}>{source}\n{target}'}
    sft: {prompts: {en-ja: '<2ja>{source}\n', ja-en: '<2en>{source}\n'}}
  muon: {pretrain: {optimizer: muon}}
  half-batch: {pretrain: {batch_size: 8, max_steps: 3500}}
  wsd: {pretrain: {schedule: wsd}}
  no-dropout: {pretrain: {dropout: 0}, sft: {dropout: 0.1}}
  paper:
    pretrain: {max_steps: 3500}
    grid: {pretrain.learning_rate: [1.5e-3, 3e-3, 6e-3]}
  fast:
    pretrain: {optimizer: muon, schedule: wsd, dropout: 0}
    sft: {dropout: 0.1}
    grid: {pretrain.learning_rate: [1.5e-3, 3e-3, 6e-3]}
baseline: half
evaluate: {metrics: [chrf, bleu]}
