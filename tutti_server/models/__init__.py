"""Rows to words. Each family of models has a folder, and loading.py chooses among them."""
