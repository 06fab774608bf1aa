"""Networks for tables: reading files, the estimators and the model file.

file ─reading, layout─▶ cells ─values─▶ typed columns ─columns─▶ features ─ensemble─▶ predictions
"""
