# The settings under which responses.jsonl shows each reward. In this folder:
#
#   treepo reward score responses.jsonl rewards.yaml
rewards:
  mix: ["short-math = math + 0.2*format"]
  safety.terms: [stolen password]
  facts.file: facts.csv
  compliance.rules: compliance.yaml
