description: >
  As `pretrained`, with T5-small and one epoch, which a laptop can run.
fixed:
  backbone: hf:google-t5/t5-small
  dropout: 0
  batch_tokens: 512
  warmup_updates: 20
  max_epochs: 1
  beam: 1
  audit_shuffles: 1
  min_test_sentences: 2000  # any that are lacking come from the training set
seeds: [1, 2, 3]
products:
  - fusion: image_token
controls: [untouched, text_only, noise, shuffled]
pool_validation: true  # nothing is chosen on it here
pair_seeds: true  # runs this short follow their seed
