"""What both stages need at run time: a device, and parts that are chosen by name."""
