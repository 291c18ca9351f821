"""What extraction and training share: the choice of device, and a registry of named parts."""
