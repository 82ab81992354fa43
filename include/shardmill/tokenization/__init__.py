"""Hugging Face tokenizers: resolving their files, and encoding documents with them."""
