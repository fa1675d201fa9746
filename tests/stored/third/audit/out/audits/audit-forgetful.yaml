fixed:
  audit_shuffles: 1
  audit: /tmp/stored/third/audit/forgetful.py
  pair: en-de
metric: bleu
margin: 0.5
