# What covering, advertisements and merging each save as subscriptions grow.
topology: {kind: transit-stub, brokers: 40}
workload: {kind: stocks, publishers: 10, events: 1000, symbols: 200}
strategies:
  - flooding
  - simple
  - covering
  - merging
  - covering+advertisements
  - merging+advertisements
  - merging:10+advertisements
seeds: [1, 2]
sweep:
  workload.subscriptions: [100, 300, 1000, 3000]
