# `own`, with the changes that reached the paper's quality in half the tokens. That was shown only
# with a model of 1.1M parameters (docs/results.md): try it on a short run before a long one.
extends: own
pretrain: {optimizer: muon, schedule: wsd, dropout: 0}
