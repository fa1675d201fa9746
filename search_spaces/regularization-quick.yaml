description: >
  Wu et al.'s question on a model small enough for a laptop: image, noise or weight decay?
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
looks: [4, 7, 10]
products:
  - fusion: none
    weight_decay: [0, 0.1]
  - fusion: gated
    features: [resnet, noise]
answer_regularization: true
pair_seeds: true  # runs this short follow their seed
