"""Measured exceptions to dispatch's rules."""
