description: >
  Qian et al., Table 3: sample translations from French into English, with and without the image.
fixed:
  backbone: lstm
  pair: fr-en
products:
  - fusion: [none, concat_mlp]
    objective: [mle, a2c]
