# Kondo, Utsuro, Morishita and Nagata: continual pretraining on parallel data, as published.
# Each pretraining took them ten days on two RTX A6000. See docs/papers.md before starting.
langs: en-ja
model: rinna/bilingual-gpt-neox-4b
gpus: 2
card: a6000 # for --dry-run's estimates on a machine without a GPU
overlap: count # WMT20 is both pretraining's dev data and fine-tuning's training data

data:
  train: jparacrawl
  dev:
    - {corpus: wmt20-dev, langs: en-ja}
    - {corpus: wmt20-dev, langs: ja-en}
    - {corpus: wmt20, langs: en-ja}
    - {corpus: wmt20, langs: ja-en}
    - {corpus: wmt21, langs: en-ja}
    - {corpus: wmt21, langs: ja-en}
  sft: # 15,007 en-ja and 15,000 ja-en pairs
    - {corpus: wmt20-dev}
    - {corpus: wmt20, langs: en-ja, directions: en-ja}
    - {corpus: wmt20, langs: ja-en, directions: ja-en}
    - {corpus: flores-dev}
    - {corpus: flores-devtest}
    - {corpus: kftt-train, sample: 10000}
  sft_dev:
    - {corpus: wmt21, langs: en-ja, directions: en-ja}
    - {corpus: wmt21, langs: ja-en, directions: ja-en}
tests: paper

filter: {encoder: setu4993/LEALLA-large, min: 0.4, max: 0.95, rules: [duplicate]}
pack: {length: 2048}
pretrain:
  epochs: 1
  batch_size: 256
  learning_rate: 1.5e-4
  schedule: cosine
  warmup: 0.01
  beta1: 0.9
  beta2: 0.95
  epsilon: 1e-8
  weight_decay: 0.1
  clip: 1.0
  precision: bf16
sft: # the rate follows the method: 3e-5 for full, and 2e-4 for lora
  method: full
  epochs: 5
  batch_size: 64
  schedule: inverse-sqrt
  warmup: 0.01
  beta1: 0.9
  beta2: 0.999
  epsilon: 1e-8
  weight_decay: 0.1
  clip: 1.0
  precision: bf16
  lora_rank: 16
  lora_alpha: 32
  lora_dropout: 0.05
  select: loss

systems:
  transformer:
    # JParaCrawl v3.0's `big` models, from `llmmt nmt import`. To train a baseline on the same
    # pairs instead: systems.transformer.kind=transformer
    kind: given
    given: {en-ja: jparacrawl-big-en-ja, ja-en: jparacrawl-big-ja-en}
    nmt_vocabulary: {vocabulary_size: 32000}
    nmt_train: {size: big, batch_tokens: 320000, max_steps: 36000, learning_rate: 1e-3, average: 8}
    translate: {beam: 6}
  sft-only: {pretrain: null}
  mono: {pack: {layout: mono}}
  en-ja: {pack: {layout: en-ja}}
  ja-en: {pack: {layout: ja-en}}
  mix: {pack: {layout: mix}}
  # The same five with LoRA. Each shares its pretraining with the system above.
  sft-only-lora: {pretrain: null, sft: {method: lora}}
  mono-lora: {pack: {layout: mono}, sft: {method: lora}}
  en-ja-lora: {pack: {layout: en-ja}, sft: {method: lora}}
  ja-en-lora: {pack: {layout: ja-en}, sft: {method: lora}}
  mix-lora: {pack: {layout: mix}, sft: {method: lora}}
  sft-10m:
    pretrain: null
    filter: {min: 0.76}
    data: {sft: kept}
    sft: {epochs: 1}
    one_model_a_direction: true
baseline: transformer

evaluate:
  metrics: [comet, bleu]
  comet_model: Unbabel/wmt22-comet-da
  alpha: 0.05
