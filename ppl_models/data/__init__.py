"""Labelled, validated data: count matrices and text."""
