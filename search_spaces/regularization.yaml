description: >
  Wu et al., section 5.3: does noise, or weight decay, do for a model what the image does?
seeds: [1, 2, 3, 4, 5]
products:
  # Tables 3 and 7. Text-only reads no features, so it runs once.
  - pair: [en-de, en-fr]
    fusion: [none, gated, doubly_attentive, imagination]
    features: [resnet, noise]
  # Figures 1 and 3
  - fusion: [none, gated, doubly_attentive]
    weight_decay: [0, 1e-4, 1e-3, 1e-2, 0.1]
metrics: [chrf, sacrebleu, ter]
answer_regularization: true
