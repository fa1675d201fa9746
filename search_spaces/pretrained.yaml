description: >
  Does a pretrained translator gain from the image, or only from being adapted? Choose another with
  --set backbone=hf:NAME, and another fusion with --set fusion=NAME.
fixed:
  backbone: hf:facebook/nllb-200-distilled-600M
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: image_token
controls: [untouched, text_only, noise, shuffled]
metrics: [chrf, sacrebleu]
