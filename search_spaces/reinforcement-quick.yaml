description: >
  Qian et al.'s six systems for one pair and seed, shortened for a laptop. They share their MLE stage.
fixed:
  backbone: lstm
  max_epochs: 10
  batch_sentences: 32  # half of Qian et al.'s: ten epochs of a small corpus are too few updates otherwise
  learning_rate: 0.002  # twice theirs, at which some seeds never learn to attend in this time
  schedule: linear  # a rate that falls to zero makes runs steadier
  warmup_updates: 400
  joint_epochs: 3
  min_test_sentences: 2000  # any that are lacking come from the training set
products:
  - fusion: [none, concat_mlp]
    objective: [mle, a2c]
    critic_epochs: [0, 1]
comparisons:
  A2C against MLE:
    a: {objective: a2c}
    b: {objective: mle}
