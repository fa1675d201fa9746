description: >
  Does one fusion gain from the image? It, its controls and text-only are each tuned on validation,
  then run on fresh seeds until there is a verdict. Choose it with --set fusion=NAME.
products:
  - fusion: gated
controls: [text_only, noise, shuffled]
tune:
  weight_decay: [0, 1e-2, 0.1]
  dropout: [0.2, 0.3, 0.4]
looks: [4, 7, 10]
metrics: [chrf, sacrebleu, ter]
