# Nine strategies on one small network:
#   contrada sim configs/scenarios/first-look.yaml --out results
topology: {kind: transit-stub, brokers: 30}
workload: {kind: stocks, subscriptions: 200, publishers: 5, events: 500, symbols: 100}
strategies:
  - flooding
  - simple
  - identity
  - covering
  - merging
  - covering+advertisements
  - merging:10+advertisements
  - hierarchical
  - centralized
