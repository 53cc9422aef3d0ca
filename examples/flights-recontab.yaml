# ReConTab with the paper's settings and its plain fit, stopped after two minutes.
#   latentab run examples/flights-recontab.yaml
format_version: 1
data: ../src/latentab/demo/flights.parquet # relative to this file
name: flights-recontab
target: late
group: date
encoder: recontab
time_budget: 120
pretrain:
  preset: paper
cross_fit:
  enabled: false # the version is marked label-exposed
