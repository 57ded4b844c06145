"""Training on the shards that the workers of a cluster hold. See docs/cluster.md."""
