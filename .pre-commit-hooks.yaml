- id: truefold
  name: truefold
  description: Find the leaks that inflate a model's score, in scripts and notebooks, without running them.
  entry: truefold check --force-exclude
  language: python
  files: \.(py|ipynb)$
  exclude: (^|/)\.ipynb_checkpoints/
  require_serial: true
  verbose: true  # warnings and unread cells pass, and would otherwise go unseen
