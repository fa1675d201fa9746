description: >
  Does a model that your own program trains gain from the image? Name the program with
  --set trainer=train.sh. It is trained again without images, on noise and on shuffled images.
fixed:
  audit_shuffles: 1  # each further shuffle has the trainer translate every test set once more
products:
  - fusion: trainer
controls: [text_only, noise, shuffled]
looks: [4, 7, 10]
metrics: [chrf, sacrebleu, ter]
