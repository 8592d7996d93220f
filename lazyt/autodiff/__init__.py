"""Derivatives, written as ordinary graphs so that they can be differentiated again."""
