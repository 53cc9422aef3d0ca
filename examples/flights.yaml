# Will a flight arrive late? Trained on the start of the year, and judged on its end.
#   latentab run examples/flights.yaml
format_version: 1
data: ../src/latentab/demo/flights.parquet # relative to this file
name: flights-by-time
target: late
time: date
categorical: [flight]
split:
  gap: 1d # a flight's label is known the next day
refit: true # after the verdict, learn from the latest months too
