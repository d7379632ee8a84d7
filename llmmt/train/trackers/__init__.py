"""Where a run's metrics go: TensorBoard always, and W&B or MLflow if asked."""
