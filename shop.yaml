# Uncomment the hints that are right, then: latentab run shop.yaml
# A path is relative to this file. docs/settings.md lists every setting.
data: "/tmp/pytest-of-root/pytest-0/test_the_command_shortens_the_0/shop.parquet"

# The column to predict. Without one, training is self-supervised.
target: "y"

# The column that identifies an entity. Without one, a row is identified by its values.
# id: "id"  # may be an id: no value repeats

# The time of each row. If it is given, models are tested on the latest rows.
# time: "day"  # holds dates

# Rows with the same value in this column are kept in the same split.
# group:

# Columns not to use as features: ids, and anything not known when you predict.
ignore:

# Columns to treat as categorical, even if they look like numbers or free text.
categorical:

text:
  # Columns to treat as free text, even if they look like categories.
  columns:
  # model: sentence-transformers/all-MiniLM-L6-v2  # needs the extra 'sentences'

# encoder: auto
# models: [lightgbm, xgboost]
# time_budget: 600  # seconds of pretraining
# seed: 0
