"""What regrow knows of XGBoost beyond its documentation."""
