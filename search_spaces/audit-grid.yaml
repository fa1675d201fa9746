description: >
  One fusion, its controls and text-only, with five seeds at every setting of the regularisers.
  Choose it with --set fusion=NAME. For a verdict, `audit` is keener and costs half.
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: gated
    weight_decay: [0, 1e-2, 0.1]
    dropout: [0.2, 0.3, 0.4]
controls: [text_only, noise, shuffled]
