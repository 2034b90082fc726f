"""Formulas from SymPy expressions and pystencils assignments."""
