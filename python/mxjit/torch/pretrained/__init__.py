"""Loading and saving through transformers, which only this package imports."""
