description: >
  Does Qian et al.'s image MLP beat their text-only LSTM, and does it need the image for that?
fixed:  # the MLE recipe of reinforcement-quick
  backbone: lstm
  max_epochs: 10
  batch_sentences: 32
  learning_rate: 0.002
  schedule: linear
  warmup_updates: 400
  min_test_sentences: 2000  # any that are lacking come from the training set
seeds: [4, 5, 6, 7, 8]  # 1 to 3 served to choose our reading of their model
products:
  - fusion: concat_mlp
controls: [text_only, noise, shuffled]
comparisons:
  The MLP against text-only:
    a: {fusion: concat_mlp, features: resnet}
    b: {fusion: none}
    primary: bleu
  The MLP on noise against text-only:
    a: {fusion: concat_mlp, features: noise}
    b: {fusion: none}
