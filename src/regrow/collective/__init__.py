"""XGBoost's tracker and communicator, made safe to break. Nothing here knows of Ray."""
