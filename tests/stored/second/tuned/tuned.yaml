fixed: {layers: 1, width: 16, feed_forward: 16, heads: 2, merges: 0, dropout: 0, learning_rate: 0.02,
  warmup_updates: 20, batch_tokens: 512, batches_per_update: 1, max_epochs: 25, average_last: 1, beam: 1,
  audit_shuffles: 1}
products: {fusion: scaled.py, image_scale: 0.5}
controls: [text_only, noise]
tune: {weight_decay: [0, 0.1]}
tuning: {finalists: 1, seeds: 1}
looks: [2, 3]
metrics: [length.py]
comparisons:
  Image against noise: {a: {features: resnet}, b: {features: noise}}
