"""What `regrow.mlflow.Logger` does. Only this package calls MLflow."""
