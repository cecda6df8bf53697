"""Columns: their types and roles, and their decoding into the arrays that XGBoost takes."""
