description: >
  Qian et al., Tables 1, 2, 4 and 5 and Figures 4 and 5: an LSTM with and without the image, trained by MLE,
  by A2C, and by A2C with a warmed critic.
fixed:
  backbone: lstm
seeds: [1, 2, 3, 4, 5]
products:
  - pair: [en-de, en-fr, en-cs]
    fusion: [none, concat_mlp]
    objective: [mle, a2c]
    critic_epochs: [0, 20]
comparisons:
  A2C against MLE:
    a: {objective: a2c}
    b: {objective: mle}
