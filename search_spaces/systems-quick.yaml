description: >
  Every fusion that pooled features allow, on a model small enough for a laptop.
fixed:  # the quick recipe: two layers, and 800 updates of 1,024 tokens
  layers: 2
  dropout: 0.1
  learning_rate: 0.003
  warmup_updates: 200
  schedule: linear  # a rate that falls to zero makes runs steadier
  merges: 2000
  batch_tokens: 1024
  batches_per_update: 1
  max_updates: 800
  average_last: 1
  min_test_sentences: 2000  # any that are lacking come from the training set
products:
  - fusion: [none, balanced, gated, concat_mlp, imagination, uvr, rmmt_static, rmmt]
