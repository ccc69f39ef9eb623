topology: {file: network.csv}
workload:
  kind: trace
  events: events.csv
  filters: filters.txt
  publishers: 2
  rate: 10
  time_column: time
  speed: 60
  publish_at: Zürich
  partition_by: zip
  max_events: 2
  subscriptions: 3
  format: csv
  encoding: utf-8
  delimiter: ";"
  decimal: ","
  header_line: 1
  text_columns: [zip]
  missing: "?"
