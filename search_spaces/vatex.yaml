description: >
  Wu et al., Table 5: video captions, English to Chinese, with half of validation as the test set.
fixed:
  pair: en-zh
  features: i3d  # one .npy file for each video, in features_i3d
  # Wu et al. give neither for this corpus. These are not tuned.
  merges: 20000
  max_updates: 50000
seeds: [1, 2, 3, 4, 5]
products:
  - fusion: none
    weight_decay: [0, 1e-3, 1e-2, 0.1]
  - fusion: [doubly_attentive, imagination, gated, rmmt_static, rmmt]
  # Wu et al.'s own retriever, which its figures stand beside. By default BERT is frozen.
  - fusion: [rmmt_static, rmmt]
    fine_tune_bert: true
    retriever_rate: 3e-5
