description: >
  Wu et al., section 5.3, without images: do noise and weight decay raise BLEU over text-only?
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: none
    weight_decay: [0, 0.1]
  - fusion: gated
    features: noise
comparisons:
  Noise against text-only:
    a: {fusion: gated, features: noise, weight_decay: 0}
    b: {fusion: none}
  Weight decay against text-only:
    a: {fusion: none, weight_decay: 0.1}
    b: {weight_decay: 0}
names:
  gated: gated noise
