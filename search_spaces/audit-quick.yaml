description: >
  Does one fusion gain from the image? As `audit`, with one fixed recipe that is small enough for a
  laptop. Choose the fusion with --set fusion=NAME.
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
  - fusion: gated
controls: [text_only, noise, shuffled]
looks: [4, 7, 10]
metrics: [chrf, sacrebleu, ter]
pool_validation: true  # nothing is chosen on it here
pair_seeds: true  # runs this short follow their seed
