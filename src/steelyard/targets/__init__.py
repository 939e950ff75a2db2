"""Targets as users state them, before they meet a sample."""
