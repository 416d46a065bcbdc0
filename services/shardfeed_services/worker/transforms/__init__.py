"""Decoding images and running transforms."""
