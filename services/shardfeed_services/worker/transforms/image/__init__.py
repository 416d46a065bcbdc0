"""Decoding images, and the built-in operations on them."""
