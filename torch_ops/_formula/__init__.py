"""The formula language: tracing a Python function into a program."""
