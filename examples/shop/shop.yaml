# From a shop's Postgres to a table of at-risk customers. docs/tutorial.md goes through it.
# The password comes from PGPASSWORD or ~/.pgpass.
name: churn
data:
  url: postgresql://shop@127.0.0.1:5432/shop#orders
  cursor: updated_at
id: customer
time: ordered_at
label: count(*) = 0
horizon: 14d
every: 7d
derive:
  - kind: history
    table: postgresql://shop@127.0.0.1:5432/shop#orders
    event_id: order_id
    columns: [amount, channel]
scoring:
  out: postgresql://shop@127.0.0.1:5432/shop#at_risk
  top: 100
  reasons: 2
