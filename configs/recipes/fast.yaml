# `own`, with changes that gave a better translator from the same tokens in a small run. They did not
# make up for half of the tokens (docs/results.md). Try it on a short run before a long one.
extends: own
pretrain: {optimizer: muon, schedule: wsd, dropout: 0}
