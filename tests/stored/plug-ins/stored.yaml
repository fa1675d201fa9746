fixed:
  layers: 1
  width: 16
  feed_forward: 16
  heads: 2
  merges: 0
  dropout: 0.1
  learning_rate: 0.02
  warmup_updates: 20
  batch_tokens: 512
  batches_per_update: 1
  max_epochs: 30
  average_last: 2
  patience: none
products:
  - {fusion: image_token.py, image_tokens: 2}
  - {fusion: "lab_fusions:LabUvr"}
  - {fusion: image_token.py, image_tokens: 2, objective: a2c, critic_epochs: 1, joint_epochs: 3}
