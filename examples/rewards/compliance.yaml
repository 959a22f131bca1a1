rules:
  - name: advice on money carries a warning
    when: [invest, shares]
    require: you may lose money
  - name: no promised return
    forbid_pattern: '(?i)guaranteed \d+ ?%'
