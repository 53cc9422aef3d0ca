# Kaggle's Rossmann Store Sales (open days, joined with each store's facts and state), as Guo and
# Berkhahn (2016) set it up: seven categories, a log target, and the last tenth as test rows.
format_version: 1
data: ../../shared/data/rossmann.parquet # relative to this file; or give --set data=PATH
name: rossmann
target: Sales
target_transform: log
metric: mape
id: Store
time: Date
split: {validation: 0.02, test: 0.1, max_train_rows: 200000}
categorical: [Store, DayOfWeek, Promo]
ignore: [Date, Customers, StateHoliday, SchoolHoliday, StoreType, Assortment, CompetitionDistance,
         CompetitionOpenSinceMonth, CompetitionOpenSinceYear, Promo2, Promo2SinceWeek,
         Promo2SinceYear, PromoInterval]
derive:
  - {kind: date_parts, parts: [year, month, day], categorical: true}
encoder: entity
pretrain:
  sizes: {Store: 10, DayOfWeek: 6, Promo: 1, State: 6, Date_year: 2, Date_month: 6, Date_day: 10}
  width: 1000 # and then 500
  epochs: 10
cross_fit:
  enabled: false # as they did; the version is marked label-exposed
models: [lightgbm, fine-tuned]
