fixed: {layers: 1, width: 16, feed_forward: 16, heads: 2, merges: 0, dropout: 0, learning_rate: 0.02,
  warmup_updates: 20, batch_tokens: 512, batches_per_update: 1, max_epochs: 25, average_last: 1, beam: 1,
  audit_shuffles: 1, feature_norm: standardize}
products: {fusion: gated}
controls: [text_only, noise]
looks: [2, 3]
pair_seeds: true
names: {gated: Gated Fusion}
