"""VideoGraph (Hussein, Gavves and Smeulders, 2019)."""
