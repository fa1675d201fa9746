fixed:
  served_model: toy
  audit_shuffles: 1
  audit: http://127.0.0.1:18731/v1
  pair: en-de
metric: bleu
margin: 0.5
