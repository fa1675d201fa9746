description: >
  Wu et al., Tables 1, 2, 4 and 6 and Figure 2: the ten systems that they ran.
fixed:
  pair: [en-de, en-fr]
seeds: [1, 2, 3, 4, 5]
products:
  - size: [small, base]
    learning_rate: 0.0007  # as in model-size
  - fusion: [none, doubly_attentive, imagination, uvr, balanced, gated, rmmt_static, rmmt]
  # Wu et al.'s own retriever, which its figures stand beside. By default BERT is frozen.
  - fusion: [rmmt_static, rmmt]
    fine_tune_bert: true
    retriever_rate: 3e-5
