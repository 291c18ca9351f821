"""Actions from state transformations (Aboubakr, Crowley and Ronfard, 2019)."""
