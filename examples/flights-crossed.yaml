# Crossed or separate, one-hot or embedded:
#   latentab sweep examples/flights-crossed.yaml \
#     --vary derive.route.enabled=false,true --vary pretrain.coding=one-hot,embedded
format_version: 1
data: ../src/latentab/demo/flights.parquet # relative to this file
name: flights-crossed
target: late
group: date
derive:
  - {kind: cross, name: route, columns: [origin, dest], replace: true}
encoder: entity
models: [lightgbm, fine-tuned]
