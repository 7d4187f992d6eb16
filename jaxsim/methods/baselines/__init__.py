"""Methods of other families, to compare with."""
