fixed:
  layers: 1
  width: 8
  feed_forward: 8
  heads: 2
  merges: 0
  dropout: 0
  learning_rate: 0.03
  warmup_updates: 10
  batch_tokens: 256
  batches_per_update: 1
  max_epochs: 30
  average_last: 1
  patience: none
  beam: 2
  audit_shuffles: 1
products:
- fusion: gmnmt
controls:
- text_only
- noise
seeds:
- 1
