description: >
  Wu et al., Table 1, rows 1 to 3: on Multi30k a smaller text-only Transformer does better.
seeds: [1, 2, 3, 4, 5]
products:
  - size: tiny
  # Wu et al. give only Tiny's learning rate. This one is usual at this width, and is not tuned.
  - size: [small, base]
    learning_rate: 0.0007
