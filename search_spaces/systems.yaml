description: >
  P1, Table 1: the ten systems that its authors ran.
fixed:
  pair: [en-de, en-fr]
seeds: [1, 2, 3, 4, 5]
products:
  - size: [small, base]
    learning_rate: 0.0007  # as in model-size
  - fusion: [none, doubly_attentive, imagination, uvr, balanced, gated, rmmt_static, rmmt]
