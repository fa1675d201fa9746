description: >
  Wu et al., Table 1: the two systems that they quote, which read detected objects. Their rows join those of
  `systems` in the same results folder.
fixed:
  pair: [en-de, en-fr]
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: [none, gmnmt, dccn]
