fixed:
  fusion: gated
  feature_norm: standardize
  layers: 1
  width: 16
  feed_forward: 16
  heads: 2
  merges: 60
  dropout: 0
  learning_rate: 0.02
  warmup_updates: 20
  batch_tokens: 512
  batches_per_update: 1
  max_epochs: 40
  patience: none
