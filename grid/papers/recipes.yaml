# Every key of the systems in the papers' tables. Published figures stand only beside a system that
# has these values, whatever our defaults become. Where a paper is silent, this is what we assume,
# and docs/methods.md says so.
#
# A system starts from `shared`. Each later section adds the entry for its value of that key, and
# its row in exhibits.yaml has the last word. A key that is missing here counts as a departure.
shared:
  backbone: transformer
  objective: mle
  mask: none
  features: resnet
  feature_norm: none
  weight_decay: 0
  adam_beta1: 0.9
  initial_rate: 1e-7
  warmup_updates: 2000
  halve_from_epoch: 5
  max_training_tokens: 250
  length_penalty: 1
  output_ratio: 2
  output_margin: 10

backbone:
  transformer:  # Wu et al.
    size: tiny
    dropout: 0.3
    merges: 10000
    label_smoothing: 0.1
    learning_rate: 0.005
    schedule: inverse_sqrt
    adam_beta2: 0.98
    clip_norm: 25
    batch_tokens: 4096
    batch_sentences: null
    batches_per_update: 2
    max_updates: 8000
    max_epochs: null
    patience: 10
    average_last: 10
    beam: 5
    validate_bleu: false
  lstm:  # Qian et al.
    width: 256
    dropout: 0
    merges: 0
    label_smoothing: 0
    learning_rate: 0.001
    schedule: plateau
    adam_beta2: 0.999
    clip_norm: 5
    batch_tokens: null
    batch_sentences: 64
    batches_per_update: 1
    max_updates: null
    max_epochs: 40
    patience: null
    average_last: 1
    beam: 1
    validate_bleu: true

size:
  tiny: {layers: 4, width: 128, feed_forward: 256, heads: 4}
  small: {layers: 6, width: 512, feed_forward: 1024, heads: 4}
  base: {layers: 6, width: 512, feed_forward: 2048, heads: 8}

objective:
  a2c:  # Qian et al.
    max_epochs: 20
    critic_epochs: 0
    joint_epochs: 20
    critic_rate: 0.001
    joint_rate: 0.0001
    reward: bleu
    shaping: shaped
    rollout_tokens: 50
    rollout_sentences: 64

fusion:
  concat_mlp: {mlp_width: 2048, mlp_form: first_state}
  doubly_attentive: {image_attention: parallel}
  imagination: {imagination_share: 0.01, imagination_margin: 0.1}
  uvr: {retrieved: 5, topic_terms: 8}
  rmmt_static: &retriever
    retrieved: 5
    bert: google-bert/bert-base-uncased
    bert_width: 768
    fine_tune_bert: true
    retriever_width: 128
    retriever_epochs: 20
    retriever_rate: 3e-5
    retriever_batch: 512
  rmmt:
    <<: *retriever
    max_updates: 15000
  gmnmt: {objects: detr, features: detr, graph_layers: 3, dropout: 0.5}
  dccn: {objects: detr, capsules: 1, routing_rounds: 2}
