"""The job graph, its cache keys, the shard store and the executors. The engine knows nothing of images."""
