"""`benchmark`: several methods on many problems at equal budgets, as data profiles and a table of winners."""
