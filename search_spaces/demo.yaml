description: >
  A SYNTHETIC world of generated scenes, captions and features, in which only the image decides
  some words. It shows the workflow, and says nothing about real translation.
data: demo
fixed:
  layers: 1
  width: 64
  feed_forward: 128
  merges: 0
  dropout: 0.1
  learning_rate: 0.005
  warmup_updates: 60
  batch_tokens: 512
  batches_per_update: 1
  schedule: linear
  max_epochs: 3
  average_last: 1
seeds: [1, 2, 3]
bleu_margin: 10  # here the image is worth nearly 40 BLEU
pool_validation: true  # nothing is chosen on it here
pair_seeds: true  # runs this short follow their seed
products:
  - fusion: [none, gated, imagination]  # the last translates without the image, so it cannot gain
    features: [resnet, noise]  # here `resnet` names the generated features
  - fusion: [none, gated]
    features: [resnet, noise]
    objective: a2c
    rollout_tokens: 16
    joint_epochs: 1
    seed: 1
comparisons:
  Its own features against noise:
    a: {fusion: gated, features: resnet, objective: mle}
    b: {features: noise}
    primary: bleu
