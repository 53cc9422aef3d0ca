# Kaggle's Costa Rican Household Poverty: a row for each person, and a class for each household.
format_version: 1
data: ../../shared/data/costa_rica.parquet # relative to this file; or give --set data=PATH
name: costa-rica
target: Target
metric: macro_f1
balance_classes: 1 # macro-F1 counts the rare classes as much as the common one
id: Id
group: idhogar
groups:
  collapse: true
  lead: parentesco1 # the head of the household
  pretrain_on_members: true
derive:
  - {kind: missing, columns: [rez_esc], values: [99]}
  - {kind: missing, columns: [age], min: 0, max: 110}
  - kind: aggregate
    name: household
    mean: [escolari, age, rez_esc, dis, female, instlevel1, instlevel2, instlevel8]
    max: [escolari, age]
    min: [escolari, age]
    std: [escolari, age]
  - {kind: aggregate, name: household, band_by: age, edges: [12, 19, 65], sum: [escolari], mean: [escolari]}
models: [lightgbm, xgboost, fine-tuned]
