description: >
  The positive control on a model small enough for a laptop: whole sentences, and two words.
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
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: gated
    mask: [none, "keep:2"]
controls: [text_only, noise]
pool_validation: true  # nothing is chosen on it here
comparisons:
  Real features against noise, with two words left:
    a: {fusion: gated, mask: "keep:2", features: resnet}
    b: {features: noise}
    primary: nll
pair_seeds: true  # runs this short follow their seed
