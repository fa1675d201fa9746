description: >
  The positive control: with source words hidden, a model has reason to look at the image.
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: gated
    mask: [none, colors, people, "keep:2"]
controls: [text_only, noise, shuffled]
comparisons:
  Real features against noise, with two words left:
    a: {fusion: gated, mask: "keep:2", features: resnet}
    b: {features: noise}
    primary: nll
