fixed:
  audit_shuffles: 1
  audit: /tmp/stored/audit/painter.py
  pair: en-de
metric: bleu
margin: 0.5
