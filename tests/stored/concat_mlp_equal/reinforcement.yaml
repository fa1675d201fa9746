fixed:
  backbone: lstm
  fusion: concat_mlp
  mlp_width: 16
  width: 16
  learning_rate: 0.03
  schedule: linear
  warmup_updates: 10
  batch_sentences: 16
  max_epochs: 50
  validate_bleu: false
  audit_shuffles: 1
