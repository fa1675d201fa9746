description: >
  P1's question on a model small enough for a laptop: image, noise or weight decay?
fixed:  # the quick recipe: two layers, about ten epochs of 7,000 sentences
  layers: 2
  dropout: 0.1
  learning_rate: 0.003
  warmup_updates: 200
  batch_tokens: 2048
  batches_per_update: 1
  max_updates: 510
  average_last: 1
seeds: [1, 2]
products:
  - fusion: none
    weight_decay: [0, 0.1]
  - fusion: gated
    features: [resnet, noise]
answer_regularization: true
pair_seeds: true  # runs this short follow their seed
