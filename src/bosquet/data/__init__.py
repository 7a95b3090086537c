"""Tables to schemas and bins; outcomes to cells."""
