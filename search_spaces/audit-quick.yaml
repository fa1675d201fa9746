description: >
  Does one fusion gain from the image? As `audit`, with one fixed recipe that is small enough for a
  laptop. Choose the fusion with --set fusion=NAME.
fixed:  # the quick recipe: two layers, about ten epochs of 7,000 sentences
  layers: 2
  dropout: 0.1
  learning_rate: 0.003
  warmup_updates: 200
  batch_tokens: 2048
  batches_per_update: 1
  max_updates: 510
  average_last: 1
products:
  - fusion: gated
controls: [text_only, noise, shuffled]
looks: [4, 7, 10]
metrics: [chrf, sacrebleu, ter]
pool_validation: true  # nothing is chosen on it here
pair_seeds: true  # runs this short follow their seed
