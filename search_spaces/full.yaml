description: >
  Every axis against every other. It is thousands of trials: narrow it with --set.
seeds: [1, 2, 3, 4, 5]
products:
  - &axes
    size: tiny
    fusion: [none, balanced, gated, concat_mlp, doubly_attentive, selective_attention,
             imagination, uvr, rmmt_static, rmmt]
    features: [resnet, noise]
    weight_decay: [0, 1e-4, 1e-3, 1e-2, 0.1]
    objective: [mle, a2c]
  - <<: *axes
    size: [small, base]
    learning_rate: 0.0007  # as in model-size
