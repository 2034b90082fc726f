"""Formulas with options.

A native formula takes real tensors, returns new ones and has one trace. One with optional tensors,
static parameters, writes, random or complex numbers, or a look at `.dtype`, is a *family*: each
call picks a native *member*, and adapts the arguments and results to it.
"""
