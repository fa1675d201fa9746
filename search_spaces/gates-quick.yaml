description: >
  Does a gate show whether the image helps? Real features and noise of their scale, as they are and
  at unit length, on whole sentences and with two words left.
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
seeds: [1, 2, 3]
products:
  - fusion: gated
    features: [resnet, matched_noise]
    feature_norm: [none, l2]
    mask: [none, "keep:2"]
controls: [text_only]
metrics: []
pool_validation: true  # nothing is chosen on it here
pair_seeds: true  # runs this short follow their seed
