# Tamura, Hirasawa, Kim, Oka and Komachi: pretraining a Transformer on artificial data.
# This is their first table: data by objective by size. See docs/papers.md.
langs: en-de
kind: transformer
directions: en-de
seeds: [1, 2, 3] # of fine-tuning; each pretraining is done once

data:
  train: {corpus: wmt14-train, sample: 30000}
  dev: newstest2013
  text: wmt14-train
tests: {newstest2014: {corpus: newstest2014, langs: en-de}}
filter: null

# The rate is 5e-4, and 5e-5 in and after MASS.
nmt_vocabulary: {vocabulary_size: 8000}
nmt_pretrain: {size: base, tokens: 100000000, max_steps: 100000, batch_tokens: 32768, warmup: 4000, dropout: 0.1}
nmt_train: {size: base, batch_tokens: 32768, warmup: 4000, dropout: 0.3, patience: 10}

systems:
  30k-none: {nmt_pretrain: null}
  30k:
    grid: &pretrainings
      nmt_pretrain.objective: [ae, mass]
      nmt_pretrain.data: [source, target, both, random, unigram, zipf]
  100k-none: &100k
    nmt_pretrain: null
    data: {train: {corpus: wmt14-train, sample: 100000}}
    nmt_vocabulary: {vocabulary_size: 16000}
  100k: {<<: *100k, nmt_pretrain: {}, grid: *pretrainings}
baseline: 30k-none

evaluate: {metrics: [bleu], beam: 4}
