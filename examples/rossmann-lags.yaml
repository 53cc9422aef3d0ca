# rossmann-dates.yaml, with each store's own past sales: a forecast that is made 7 days ahead.
format_version: 1
data: ../../shared/data/rossmann.parquet # relative to this file; or give --set data=PATH
name: rossmann-lags
target: Sales
target_transform: log
metric: mape
id: Store
time: Date
label_delay: 7d # no row sees sales that are less than 7 days older than itself
split: {validation: 0.02, test: 0.1, max_train_rows: 200000}
categorical: [Store, DayOfWeek, Promo]
ignore: [Date, Customers, StoreType, Assortment, CompetitionDistance, CompetitionOpenSinceMonth,
         CompetitionOpenSinceYear, Promo2, Promo2SinceWeek, Promo2SinceYear, PromoInterval]
known_in_advance: [Promo, SchoolHoliday]
derive:
  - {kind: date_parts, parts: [year, month, day], categorical: true}
  - {kind: date_parts, parts: [is_month_start, is_month_end, day_of_year_sin, day_of_year_cos]}
  - {kind: holidays, country: DE, region_column: State, aliases: {"HB,NI": NI}}
  - {kind: flag, column: Promo}
  - {kind: flag, column: SchoolHoliday}
  # The lag also hides whether the store was open in the days since the forecast was made.
  - {kind: history, name: past, columns: [Sales], lag: 6d}
  - {kind: history, name: past, columns: [Sales], lag: 6d, key: [Store, DayOfWeek, Promo]}
encoder: entity
pretrain:
  sizes: {Store: 10, DayOfWeek: 6, Promo: 1, State: 6, Date_year: 2, Date_month: 6, Date_day: 10}
  width: 1000 # and then 500
  epochs: 10
cross_fit:
  enabled: false # as in rossmann.yaml; the version is marked label-exposed
models: [lightgbm, fine-tuned]
