description: >
  One fusion with all its controls and the text-only baselines, each side tuned over the same
  regularisers. Choose it with --set fusion=NAME.
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: gated
    weight_decay: [0, 1e-2, 0.1]
    dropout: [0.2, 0.3, 0.4]
controls: [text_only, noise, shuffled]
