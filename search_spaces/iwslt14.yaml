description: >
  Wu et al., Table 8: retrieval on a corpus with no images. The data folder's corpus.yaml says
  `retrieve_from:` and names a Multi30k folder with features.
fixed:
  size: small
  merges: 20000
  # Wu et al. give no rate or limit for this corpus. These are usual for it, and are not tuned.
  learning_rate: 0.0005
  warmup_updates: 4000
  max_updates: 50000
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: none
    weight_decay: [0, 1e-4]
  - fusion: [rmmt_static, rmmt]
  # Wu et al.'s own retriever, which its figures stand beside. By default BERT is frozen.
  - fusion: [rmmt_static, rmmt]
    fine_tune_bert: true
    retriever_rate: 3e-5
