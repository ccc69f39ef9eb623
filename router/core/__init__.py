"""The router as a state machine: inputs and the time go in, effects come out."""
