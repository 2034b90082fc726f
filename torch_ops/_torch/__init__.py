"""What PyTorch asks of an operator in Python: Dynamo, DTensor, backward and fake functions."""
