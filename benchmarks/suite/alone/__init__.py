"""The workloads in which no peer takes part. Each function takes one sample, and checks it."""
